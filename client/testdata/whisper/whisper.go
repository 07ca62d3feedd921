// Package whisper is a library with a private pool, whose workers use another such library.
package whisper

import (
	"context"
	"strings"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/client/testdata/shout"
)

var (
	prefix  = client.DefineLocal("first", func(_ context.Context, text string) (string, error) { return text, nil }, nil)
	whisper = client.Define("square", func(ctx context.Context, text string) (string, error) {
		loud, err := shout.Shout(ctx, text)
		return prefix.Get(ctx) + strings.ToLower(loud), err
	})
	pools client.Private
)

func init() { pools = client.PrivateMain() }

// Whisper returns text in small letters.
func Whisper(ctx context.Context, text string) (string, error) {
	pool, err := pools.Start(client.Config{Workers: 1, Locals: []client.LocalConfig{prefix.With("psst, ")}})
	if err != nil {
		return "", err
	}
	defer pool.Close()
	return whisper.Submit(ctx, pool, text).Wait(ctx)
}
