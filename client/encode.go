package client

import (
	"fmt"
	"sync"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// Map and the iterators keep this many jobs, or bytes of input, ahead of their
// reader, besides those that the workers can run at once.
const (
	windowJobs  = 32 << 10
	windowBytes = 32 << 20
)

// window returns how many jobs may be unread, if their inputs have so many bytes.
func (g *group) window(bytes int) int {
	ahead := windowJobs
	if most := g.pool.config.MaxQueued; most > 0 {
		ahead = min(ahead, most)
	}
	if bytes >= windowBytes {
		ahead = 1
	}
	return g.capacity() + ahead
}

const largestScratch = 8 << 20

// scratch is what one goroutine needs to encode or decode.
type scratch struct {
	enc   codec.Encoder
	dec   codec.Decoder
	batch wire.Batch
	// attributes is made for the first task that has any.
	attributes *pb.Attributes
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// encode returns the first n inputs, at least one and at most most, as a batch
// that is valid until s is used again. An input that cannot be encoded is taken
// alone, and returned with its error. So is one that goes through shared memory.
func (t Task[In, Out]) encode(s *scratch, inputs []In, most int) (n int, batch wire.Batch, err error) {
	batch = wire.Batch{Sizes: s.batch.Sizes[:0], Data: s.batch.Data[:0]}
	for most = min(most, len(inputs)); n < most && len(batch.Data) < largeInput && !shm.IsReference(batch.Data); n++ {
		before := len(batch.Data)
		batch.Data, err = t.in.Append(&s.enc, batch.Data, &inputs[n])
		if err != nil {
			break
		}
		batch.Sizes = append(batch.Sizes, uint32(len(batch.Data)-before))
	}
	s.batch = batch
	if len(batch.Data) >= largeInput || cap(batch.Data) > largestScratch {
		s.batch.Data = nil // the message will own it, or it is too much to keep
	}
	if n == 0 {
		return 1, batch, err
	}
	return n, batch, nil
}

func inputError(err error) error { return fmt.Errorf("encoding the input: %w", err) }
