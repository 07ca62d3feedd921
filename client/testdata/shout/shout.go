// Package shout is a library with a private pool. Its names are also its importer's.
package shout

import (
	"context"
	"errors"
	"strings"

	"github.com/bossworker/bossworker/client"
)

var (
	mark  string
	shout = client.Define("square", func(_ context.Context, text string) (string, error) { return strings.ToUpper(text) + mark, nil })
	pools client.Private
)

func init() {
	client.OnWorkerStart(func(_ context.Context, setup string) error {
		if setup == "" {
			return errors.New("package shout's hook ran in another's pool")
		}
		mark = setup
		return nil
	})
	pools = client.PrivateMain()
}

// Shout returns text in capitals.
func Shout(ctx context.Context, text string) (string, error) {
	pool, err := pools.Start(client.Config{Workers: 1, Setup: "!"})
	if err != nil {
		return "", err
	}
	defer pool.Close()
	return shout.Submit(ctx, pool, text).Wait(ctx)
}
