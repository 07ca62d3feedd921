package urls

import (
	"context"
	"fmt"
	"time"

	"github.com/bossworker/bossworker/client"
)

const (
	// A busy server is asked this many times within one attempt.
	maxAsks = 3
	// maxWait is the longest Retry-After that is waited for.
	maxWait = 5 * time.Minute
)

// Task checks one URL, and fails unless the page exists.
var Task = client.Define("url", check)

func check(ctx context.Context, text string) (Answer, error) {
	target, err := parse(text)
	if err != nil {
		return Answer{}, client.Permanent(err)
	}
	for ask := 1; ; ask++ {
		answer, wait, err := fetch(ctx, target)
		switch {
		case answer.Verdict() == Missing:
			return answer, client.Permanent(err)
		case wait < 0:
			return answer, err
		}
		err = fmt.Errorf("%w; retry after %s", err, wait.Round(time.Second))
		if wait > maxWait {
			return answer, client.Permanent(err)
		}
		// Waiting here keeps the slot, which eases the load that the server complains of.
		if deadline, ok := ctx.Deadline(); ask == maxAsks || ok && wait >= time.Until(deadline) {
			return answer, client.RetryAfter(err, wait)
		}
		select {
		case <-ctx.Done():
			return answer, ctx.Err()
		case <-time.After(wait):
		}
	}
}
