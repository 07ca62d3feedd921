// Package store is a daemon's queue on the local disk, in a bbolt file.
//
// Jobs are kept in batches of consecutive ids, so the cost of a tiny job is a few
// bytes in a record that it shares with a thousand. One goroutine writes (writer.go):
// it commits, in one transaction, whatever has been asked of it during the commit
// before. Readers go straight to the file (scan.go), which format.go describes. Small
// changes in quick succession reach it by way of a journal (journal.go). What happens
// to a job is decided by package queue.
//
// To use it, give [Options] to client.Serve.
package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	pb "github.com/bossworker/bossworker/proto"
)

// DefaultKeep is how long a result stays after its job has ended, unless
// [Options] says otherwise.
const DefaultKeep = queue.DefaultKeep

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
	Dir       []byte
	Keep      time.Duration
	MaxOutput int64
}

// Queue makes Options a client.Queue.
func (o Options) Queue() (string, []byte) {
	encoded, _ := json.Marshal(settings{[]byte(o.Dir), o.Keep, o.MaxOutput}) // no field can fail
	return name, encoded
}

func init() {
	queue.RegisterBackend(name, func(encoded []byte, consumer queue.Consumer) (queue.Backend, error) {
		var s settings
		if err := json.Unmarshal(encoded, &s); err != nil {
			return nil, err
		}
		return open(Options{string(s.Dir), s.Keep, s.MaxOutput}, consumer)
	})
}

// A store is the queue.Backend. Its methods read the file, or ask the writer to change it.
type store struct {
	options  Options
	consumer queue.Consumer
	file     *file
	writer   *writer
	board    *board

	// recorded are changes that are in the file, though Record could not confirm that.
	// It belongs to the caller of Record.
	recorded *queue.Changes

	goroutines sync.WaitGroup
}

func open(o Options, consumer queue.Consumer) (*store, error) {
	if o.Dir == "" || o.Keep < 0 || o.MaxOutput < 0 {
		return nil, errors.New("the store needs a directory, and neither Keep nor MaxOutput may be negative")
	}
	o.Keep, o.MaxOutput = cmp.Or(o.Keep, queue.DefaultKeep), cmp.Or(o.MaxOutput, queue.DefaultMaxOutput)
	f, err := openFile(o.Dir)
	if err != nil {
		return nil, err
	}
	s := &store{options: o, consumer: consumer, file: f, board: newBoard()}
	s.writer = newWriter(o, f, s.board, consumer)
	if err := s.writer.recover(); err != nil {
		_ = f.close() // the first error is the one that matters
		return nil, explain(f.path(), err)
	}
	s.goroutines.Go(s.writer.run)
	s.goroutines.Go(s.housekeep)
	return s, nil
}

func (s *store) Want(demand queue.Demand) {
	s.board.setDemand(demand)
	signal(s.writer.wake)
}

func (s *store) Summary(ctx context.Context) (*pb.Summary, error) {
	s.catchUp(ctx)
	var labels []*pb.Progress
	var seen int
	err := s.file.view(func(tx *bbolt.Tx) (err error) {
		seen = tx.ID()
		labels, err = latestLabels(tx)
		return err
	})
	// The counts must not be older than what a scan has already shown.
	if err := cmp.Or(err, s.board.await(ctx, seen)); err != nil {
		return nil, err
	}
	summary := s.board.summary()
	summary.Labels = labels
	return summary, nil
}

func (s *store) Close() error {
	close(s.writer.closing)
	s.goroutines.Wait()
	s.writer.flush()
	s.writer.journal.remove(s.writer.confirmed)
	return s.file.close()
}

// signal leaves a token in a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// each calls fn for each item, up to the first error.
func each[T any](items []T, fn func(T) error) error {
	for _, item := range items {
		if err := fn(item); err != nil {
			return err
		}
	}
	return nil
}
