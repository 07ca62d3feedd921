// Package store is a daemon's queue on the local disk, in a bbolt file.
//
// One goroutine writes: it commits, in one transaction, whatever has been asked of
// it during the commit before. Jobs are kept in batches of consecutive ids, so the
// cost of a tiny job is a few bytes in a record that it shares with a thousand.
// format.go describes the file.
//
// To use it, give [Options] to client.Serve.
package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Options describe a store.
type Options struct {
	// Dir holds the state, and is made if need be.
	Dir string
	// Keep is how long results stay after their jobs have ended; by default 7 days.
	Keep time.Duration
	// MaxOutput is how many bytes of what a job writes are kept: the last ones. By
	// default 16 MiB.
	MaxOutput int64
}

const name = "store"

// settings are Options in a form in which any path survives JSON.
type settings struct {
	Options
	Dir []byte
}

// Queue makes Options a client.Queue.
func (o Options) Queue() (string, []byte) {
	encoded, _ := json.Marshal(settings{o, []byte(o.Dir)}) // no field can fail
	return name, encoded
}

func init() {
	queue.Register(name, func(encoded []byte, holder queue.Holder) (queue.Queue, error) {
		var s settings
		if err := json.Unmarshal(encoded, &s); err != nil {
			return nil, err
		}
		s.Options.Dir = string(s.Dir)
		return open(s.Options, holder)
	})
}

type store struct {
	Options
	db       *bbolt.DB
	holder   queue.Holder
	readings atomic.Uint64

	joint, lone chan *request // to the writer, which merges only the first kind
	wake        chan struct{} // the demand has changed
	closing     chan struct{}
	closed      sync.WaitGroup

	// mu guards what the writer shares.
	mu       sync.Mutex
	demand   queue.Demand
	counts   *pb.Summary // as on disk, where Queued means unfinished
	running  span.Set
	watchers map[*watcher]struct{}

	// The rest belongs to the writer.
	line   line
	handed queue.Demand // how much so far
	held   span.Set
	doomed map[pb.Cause]span.Set // held, and cancelled
}

func open(o Options, holder queue.Holder) (*store, error) {
	if o.Dir == "" || o.Keep < 0 || o.MaxOutput < 0 {
		return nil, errors.New("the store needs a directory, and neither Keep nor MaxOutput may be negative")
	}
	o.Keep, o.MaxOutput = cmp.Or(o.Keep, queue.DefaultKeep), cmp.Or(o.MaxOutput, queue.DefaultMaxOutput)
	s := &store{
		Options: o, holder: holder, counts: &pb.Summary{Ended: make([]uint64, statuses)},
		joint: make(chan *request), lone: make(chan *request), wake: make(chan struct{}, 1), closing: make(chan struct{}),
		watchers: map[*watcher]struct{}{}, doomed: map[pb.Cause]span.Set{},
	}
	if err := s.load(); err != nil {
		return nil, err
	}
	s.closed.Go(s.write)
	s.closed.Go(s.housekeep)
	return s, nil
}

func (s *store) Want(d queue.Demand) {
	s.mu.Lock()
	s.demand = d
	s.mu.Unlock()
	nudge(s.wake)
}

func (s *store) Summary(context.Context) (*pb.Summary, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := s.running.Len()
	return &pb.Summary{Queued: max(s.counts.Queued, running) - running, Running: running, Ended: slices.Clone(s.counts.Ended)}, nil
}

func (s *store) Close() error {
	close(s.closing)
	s.closed.Wait()
	if err := s.db.Close(); err != nil {
		return fmt.Errorf("closing the state: %w", err)
	}
	return nil
}

// nudge leaves a token in a channel with room for one.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// DefaultKeep is how long a result stays after its job has ended, unless
// [Options] says otherwise.
const DefaultKeep = queue.DefaultKeep
