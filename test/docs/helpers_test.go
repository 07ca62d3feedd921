package docs_test

import (
	"context"

	"github.com/bossworker/bossworker/client"
)

// ctx is the context that the pages' snippets take for granted.
var ctx = context.Background()

// panicOn fails an example, which has no testing.T.
func panicOn(err error) {
	if err != nil {
		panic(err)
	}
}

func start(config client.Config) *client.Pool {
	pool, err := client.Start(config)
	panicOn(err)
	return pool
}
