package cluster

import (
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const maxYield = time.Second

// notices sends and receives the messages that make a change of jobs quick. What makes
// it certain is written into their batches, so a notice may be lost, or be about more
// jobs than it need be.
type notices struct {
	conn *connection
	// changed gets the claimed jobs that a boss has changed.
	changed *batcher[span.Set]

	mu     sync.Mutex
	yields []yield
}

// A yield is a request to leave some jobs alone for a moment.
type yield struct {
	ids   span.Set
	until time.Time
}

// askToYield keeps busy bosses from outrunning a change: they claim and record with
// fewer requests than it takes to find a batch.
func (n *notices) askToYield(ids span.Set, length time.Duration) {
	n.conn.client.Broadcast(n.conn.subjects.notices, encode(&pb.Notice{Ids: coarse(ids).Wire(), YieldNs: int64(length)}))
}

func (n *notices) announceChange(ids span.Set) {
	n.conn.client.Broadcast(n.conn.subjects.notices, encode(&pb.Notice{Ids: coarse(ids).Wire()}))
}

func (n *notices) receive(_ string, data []byte) {
	notice := new(pb.Notice)
	if proto.Unmarshal(data, notice) != nil {
		return
	}
	ids, now := span.FromWire(notice.Ids), time.Now()
	if notice.YieldNs == 0 {
		n.changed.add(ids)
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.yields = slices.DeleteFunc(n.yields, func(y yield) bool { return y.until.Before(now) })
	n.yields = append(n.yields, yield{ids, now.Add(min(time.Duration(notice.YieldNs), maxYield))})
}

// delay returns for how long this boss has been asked to leave any of ids alone.
func (n *notices) delay(ids span.Set) (longest time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, y := range n.yields {
		if left := time.Until(y.until); left > longest && len(y.ids.And(ids)) > 0 {
			longest = left
		}
	}
	return longest
}
