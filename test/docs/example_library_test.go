package docs_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/url"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/script"
	"github.com/bossworker/bossworker/test/testproc"
)

var countWords = client.Define("countWords", func(_ context.Context, path string) (int, error) {
	text, err := os.ReadFile(path)
	return len(bytes.Fields(text)), err
})

func main() {
	client.Main()
	pool, err := client.Start(client.Config{Timeout: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	paths := []string{"testdata/poem.txt", "missing.txt"}
	for result := range countWords.InOrder(context.Background(), pool, slices.Values(paths)) {
		fmt.Println(result.In, result.Status(), result.Out)
	}
}

func Example_library() {
	main()
	// Output:
	// testdata/poem.txt ok 4
	// missing.txt failed 0
}

var fetch = client.Define("fetch", func(_ context.Context, page *url.URL) (string, error) {
	return page.Host + page.Path, nil
})

func Example_keys() {
	pool := start(client.Config{Workers: 2})
	defer pool.Close()
	polite := fetch.
		KeyBy(func(page *url.URL) string { return page.Host }).
		With(client.Options{ConcurrencyPerKey: 2, RatePerKey: 5})
	fmt.Println(polite.Map(ctx, pool, []*url.URL{{Scheme: "https", Host: "a", Path: "/1"}, {Scheme: "https", Host: "b", Path: "/2"}}))
	// Output: [a/1 b/2] <nil>
}

type Model struct{ Size int64 }

var train = client.Define("train", func(ctx context.Context, _ Model) ([]string, error) {
	return client.Job(ctx).GPUs, nil
})

func Example_needs() {
	pool := start(client.Config{Workers: 4, GPUs: []string{"made-up"}})
	defer pool.Close()
	train = train.NeedsBy(func(m Model) client.Needs {
		return client.Needs{CPUs: 4, Memory: m.Size * 3, GPUs: 1}
	})
	fmt.Println(train.Submit(ctx, pool, Model{Size: 1 << 20}).Wait(ctx))
	// Output: [made-up] <nil>
}

var check = script.Define[string, string]("check", "check.py:check")

func TestScriptFromGo(t *testing.T) {
	testproc.Need(t, "python3")
	s := newSandbox(t)
	s.writeFilesOf(parsePage(t, "docs/map.md"))
	pool := start(client.Config{Workers: 1, Dir: s.dir})
	defer pool.Close()
	addresses := []string{"10.0.0.1", "8.8.8.8"}
	verdicts, err := check.With(client.Options{Timeout: 5 * time.Second}).Map(ctx, pool, addresses)
	if want := []string{"private", "public"}; !slices.Equal(verdicts, want) || err != nil {
		t.Errorf("got %q, %v; want %q", verdicts, err, want)
	}
}
