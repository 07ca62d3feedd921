package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// RetryPause is the time between a request that failed and the next.
const RetryPause = 50 * time.Millisecond

// retry repeats a request that is safe to repeat while its errors are transient, up
// to the RetryLimit.
func retry[T any](ctx context.Context, c *Client, request func(context.Context) (T, error)) (T, error) {
	return retryUntimed(ctx, c, func(ctx context.Context, timeout time.Duration) (T, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return request(ctx)
	})
}

// retryUntimed is retry for a request that applies its timeout itself. The timeout
// grows with the failures, so that a slow link gets through at last.
func retryUntimed[T any](caller context.Context, c *Client, request func(context.Context, time.Duration) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(caller)
	defer cancel()
	defer context.AfterFunc(c.closed, cancel)()
	limit := time.Now().Add(c.config.RetryLimit)
	for timeouts := 0; ; {
		answer, err := request(ctx, c.config.RequestTimeout*time.Duration(1+timeouts/2))
		if err == nil || !Transient(err) {
			return answer, err
		}
		if errors.Is(err, context.DeadlineExceeded) {
			timeouts++
		}
		_ = Sleep(ctx, RetryPause) // its error is one of those below
		switch {
		case c.closed.Err() != nil:
			return answer, ErrClosed
		case caller.Err() != nil:
			return answer, caller.Err()
		case time.Now().After(limit):
			return answer, fmt.Errorf("%w: %s", ErrGaveUp, Explain(err))
		}
	}
}

// Explain puts a transient error into words. It returns text, since a timeout of
// ours must not be taken for the end of a caller's deadline.
func Explain(err error) string {
	switch {
	case errors.Is(err, nats.ErrReconnectBufExceeded):
		return "no server can be reached"
	case errors.Is(err, context.DeadlineExceeded):
		return "no answer in time"
	}
	return err.Error()
}

// Sleep waits for so long, or returns the error of a context that ends first.
func Sleep(ctx context.Context, pause time.Duration) error {
	if pause <= 0 {
		return ctx.Err()
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
