// Package covered has code that runs only in workers.
package covered

import (
	"context"
	"time"
)

func double(_ context.Context, n int) (int, error) { return 2 * n, nil }

func triple(_ context.Context, n int) (int, error) { return 3 * n, nil }

func hang(context.Context, int) (int, error) {
	for {
		time.Sleep(time.Hour)
	}
}
