package docs_test

import (
	"context"
	"log/slog"
	"os"
	"testing"

	"github.com/bossworker/bossworker/client"
)

func TestMain(m *testing.M) {
	client.Main()
	os.Exit(m.Run())
}

func TestCountWords(t *testing.T) {
	pool, err := client.Start(client.Config{Workers: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	words, err := countWords.Submit(t.Context(), pool, "testdata/poem.txt").Wait(t.Context())
	if words != 4 || err != nil {
		t.Errorf("got %d, %v; want 4", words, err)
	}
}

func TestCallWithAFakeLocal(t *testing.T) {
	fakeModel, photo := &classifier{label: "fake"}, []byte("photo")
	label, err := classify.Call(model.WithValue(t.Context(), fakeModel), photo)
	if label != "fake photo" || err != nil {
		t.Errorf("got %q, %v; want the fake model's label", label, err)
	}
}

var decode = client.Define("decode", func(ctx context.Context, _ string) (bool, error) {
	slog.InfoContext(ctx, "decoded", "width", 640)
	return true, nil
})

func Example_logging() {
	withoutTime := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	pool := start(client.Config{Workers: 1, Logger: logger})
	defer pool.Close()
	_, err := decode.Submit(ctx, pool, "a.png").Wait(ctx)
	panicOn(err)
	// Output: level=INFO msg=decoded width=640 task=decode job=1 attempt=1
}
