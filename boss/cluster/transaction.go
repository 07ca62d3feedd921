package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// A record's subject, headers and framing take about so many bytes.
const recordOverhead = 200

// A transaction is writes that happen together or not at all, with their effect on
// the queue's counts. It belongs to its maker until it is given to the writer, and
// again once it is done.
type transaction struct {
	writes     []stream.Write
	tombstones []tombstone
	counts     counts

	// If this has ended before the transaction is sent, it is dropped.
	wanted   context.Context
	done     chan struct{}
	err      error
	firstSeq uint64
}

// add writes a record, which expires unless ttl is 0. It returns the write's position.
func (t *transaction) add(subject string, data []byte, ttl time.Duration) int {
	return t.write(stream.Write{Subject: subject, Data: data, TTL: ttl})
}

// replace is add in the place of the subject's latest record, which must still be
// the one with the given sequence number; 0 stands for none.
func (t *transaction) replace(subject string, seq uint64, data []byte, ttl time.Duration) int {
	return t.write(stream.Write{Subject: subject, Data: data, TTL: ttl, Replace: true, Conditional: true, IfSeq: seq})
}

func (t *transaction) write(w stream.Write) int {
	t.writes = append(t.writes, w)
	return len(t.writes) - 1
}

// seq returns the sequence number of a write, once the transaction has succeeded.
func (t *transaction) seq(position int) uint64 { return t.firstSeq + uint64(position) }

// size returns about how many bytes the records take in the stream.
func (t *transaction) size() (bytes int) {
	for _, w := range t.writes {
		bytes += len(w.Data) + recordOverhead
	}
	return bytes
}

func (t *transaction) finish(err error) {
	t.err = err
	close(t.done)
}

// refused reports whether a commit's error shows that nothing was stored, so that the
// blobs which its records name can go.
func refused(err error) bool {
	return errors.Is(err, stream.ErrConflict) || errors.Is(err, stream.ErrFull) || errors.Is(err, stream.ErrTooLarge)
}

func encode(m proto.Message) []byte {
	data, _ := proto.Marshal(m) // it fails only on a task's name that gRPC has let through already
	return data
}

func decode(record *stream.Record, into proto.Message) error {
	if err := proto.Unmarshal(record.Data, into); err != nil {
		return damaged(record.Subject)
	}
	return nil
}

var (
	errDamaged = errors.New("is damaged")
	// A server that has just ceased to be the leader may give a record older than one that was seen.
	errOutdated = errors.New("NATS gave an answer that is out of date")
)

func damaged(subject string) error {
	return stream.Permanent(fmt.Errorf("the record %s in NATS %w", subject, errDamaged))
}
