package covered

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

var (
	doubles = client.Define("double", double)
	triples = client.Define("triple", triple)
	hangs   = client.Define("hang", hang).With(client.Options{Timeout: 500 * time.Millisecond})
)

func TestMain(m *testing.M) {
	client.Main()
	os.Exit(m.Run())
}

// Each handler runs in a worker that ends in another way.
func TestEndings(t *testing.T) {
	for _, c := range []struct {
		task client.Task[int, int]
		want error
		end  func(*client.Pool) error
	}{
		{doubles, nil, (*client.Pool).Close},
		{triples, nil, func(p *client.Pool) error { return p.Shutdown(t.Context()) }},
		{hangs, client.ErrTimeout, (*client.Pool).Close},
	} {
		pool, err := client.Start(client.Config{Workers: 1})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := c.task.Submit(t.Context(), pool, 1).Wait(t.Context()); !errors.Is(err, c.want) {
			t.Error(err)
		}
		if err := c.end(pool); err != nil {
			t.Error(err)
		}
	}
}
