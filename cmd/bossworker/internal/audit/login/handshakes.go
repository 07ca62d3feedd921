package login

import (
	"context"
	"slices"
	"sync"
)

// JumpHandshakes is how many logins may be under way through one jump host. By
// default sshd begins to drop connections at ten.
const JumpHandshakes = 8

// handshakeLimiter keeps a semaphore for each jump host. Its zero value is ready.
type handshakeLimiter struct {
	semaphores sync.Map
}

// acquire waits for a turn at each of the jump hosts, and returns the call that ends those turns.
func (l *handshakeLimiter) acquire(ctx context.Context, jumpHosts []string) (release func(), err error) {
	var held []chan struct{}
	release = func() {
		for _, semaphore := range held {
			<-semaphore
		}
	}
	// One order for all, or two routes could each hold what the other waits for.
	for _, name := range slices.Compact(slices.Sorted(slices.Values(jumpHosts))) {
		semaphore := l.semaphore(name)
		select {
		case semaphore <- struct{}{}:
			held = append(held, semaphore)
		case <-ctx.Done():
			release()
			return nil, ctx.Err()
		}
	}
	return release, nil
}

func (l *handshakeLimiter) semaphore(jumpHost string) chan struct{} {
	semaphore, _ := l.semaphores.LoadOrStore(jumpHost, make(chan struct{}, JumpHandshakes))
	return semaphore.(chan struct{})
}
