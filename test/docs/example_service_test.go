package docs_test

import (
	"context"
	"fmt"
	"os"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/docs/thumbs"
)

type classifier struct{ label string }

func (c *classifier) Classify(photo []byte) (string, error) {
	return c.label + " " + string(photo), nil
}

func loadModel(_ context.Context, path string) (*classifier, error) {
	return &classifier{label: path}, nil
}

func closeModel(context.Context, *classifier) error { return nil }

var model = client.DefineLocal("model", loadModel, closeModel)

var classify = client.Define("classify", func(ctx context.Context, photo []byte) (string, error) {
	return model.Get(ctx).Classify(photo)
})

func Example_service() {
	const modelPath = "cat"
	pool, err := client.Start(client.Config{
		Locals:       []client.LocalConfig{model.With(modelPath)},
		RecycleAbove: 1 << 30,
		MaxQueued:    100,
	})
	panicOn(err)
	defer pool.Close()
	fmt.Println(classify.Submit(ctx, pool, []byte("photo")).Wait(ctx))
	// Output: cat photo <nil>
}

var shell = client.Define("shell", func(ctx context.Context, line string) ([]byte, error) {
	return client.Command(ctx, "sh", "-c", line).Output()
})

func Example_environment() {
	scratch, err := os.Getwd()
	panicOn(err)
	scratch += "/testdata"
	config := client.Config{
		Env:  []string{"OMP_NUM_THREADS=1"},
		Dir:  scratch,
		Wrap: []string{"nice", "-n", "10"},
	}
	pool := start(config)
	defer pool.Close()
	out, err := shell.Submit(ctx, pool, `echo $OMP_NUM_THREADS poem.*; [ $(nice) -ge 10 ]`).Wait(ctx)
	panicOn(err)
	fmt.Printf("%s", out)
	// Output: 1 poem.txt
}

func Example_privatePool() {
	fmt.Println(thumbs.Shrink(ctx, [][]byte{{1, 2, 3, 4}}))
	// Output: [[1 3]] <nil>
}
