package cluster

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
)

// The tests that have the servers lend them to those inside the package.
var (
	NewQueue func(*testing.T) Options
	Until    func(t *testing.T, what string, holds func() bool)
)

// LongLease outlasts any test.
const LongLease = time.Hour

// Adjustable is a queue whose boss has LongLease, until a message to LeaseSubject names
// another. All else that follows from Options.Lease is as usual.
type Adjustable Options

func (o Adjustable) Queue() (string, []byte) {
	_, settings := Options(o).Queue()
	return "adjustable", settings
}

// LeaseSubject is where a boss listens for its new lease. It confirms that, once it has
// told the others, under the same subject with ".done" added.
func LeaseSubject(pid int) string { return fmt.Sprint("test.lease.", pid) }

func init() {
	queue.RegisterBackend("adjustable", func(settings []byte, consumer queue.Consumer) (queue.Backend, error) {
		opened, err := open(settings, consumer)
		if err != nil {
			return nil, err
		}
		b := opened.(*backend)
		b.firstLease = LongLease
		go func() {
			<-b.joined
			b.node.listenForLeases()
		}()
		return b, nil
	})
}

func (n *node) listenForLeases() {
	_ = n.conn.client.Subscribe(LeaseSubject(os.Getpid()), func(subject string, data []byte) { // or else the test times out
		length, _ := time.ParseDuration(string(data))
		n.leases.mu.Lock()
		n.leases.length = length
		n.leases.mu.Unlock()
		if n.writer.renew(n.conn.background.ctx) == nil {
			n.conn.client.Broadcast(subject+".done", data)
		}
	})
}
