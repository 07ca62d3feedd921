package cluster

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	durable "github.com/bossworker/bossworker/boss/internal/queue"
)

// The tests that have the servers lend them to those inside the package.
var (
	NewQueue func(*testing.T) Options
	Until    func(t *testing.T, what string, holds func() bool)
)

// LongLease outlasts any test.
const LongLease = time.Hour

// Adjustable is a queue whose boss has LongLease, until a request to LeaseSubject
// names another. All else that follows from Options.Lease is as usual.
type Adjustable Options

func (o Adjustable) Queue() (string, []byte) {
	_, settings := Options(o).Queue()
	return "adjustable", settings
}

func LeaseSubject(pid int) string { return fmt.Sprint("test.lease.", pid) }

func init() {
	durable.Register("adjustable", func(settings []byte, holder durable.Holder) (durable.Queue, error) {
		opened, err := open(settings, holder)
		if err != nil {
			return nil, err
		}
		q := opened.(*queue)
		set := func(length time.Duration) {
			q.held.mu.Lock()
			defer q.held.mu.Unlock()
			q.held.length = length
		}
		set(LongLease)
		_, err = q.conn.Subscribe(LeaseSubject(os.Getpid()), func(m *nats.Msg) {
			length, _ := time.ParseDuration(string(m.Data))
			if set(length); q.beat(q.ctx) == nil {
				_ = m.Respond(nil) // or else the test asks again
			}
		})
		return q, err
	})
}
