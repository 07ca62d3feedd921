package cluster

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Inputs that are too large for their part lie in objects of about this size.
const chunkSize = 512 << 10

// storeInputs puts a submission's inputs into objects, and returns the jobs of each.
func (q *queue) storeInputs(ctx context.Context, jobs *pb.Run) (chunks []*pb.Span, err error) {
	for rest := jobs; rest != nil; {
		n, size := 0, 0
		for sizes := rest.Inputs.Sizes; n < len(sizes) && (n == 0 || size+int(sizes[n]) < chunkSize); n++ {
			size += int(sizes[n]) + 1
		}
		ids := span.Span{From: rest.Id, To: rest.Id + uint64(n)}
		chunk := span.Cut(rest, ids)
		name := inputObject(span.Of(jobs), ids)
		// The description leads to the next chunk.
		if err := q.putObject(ctx, jetstream.ObjectMeta{Name: name, Description: strconv.FormatUint(ids.To, 10)}, encode(chunk)); err != nil {
			return nil, err
		}
		if chunks = append(chunks, toWire(ids)); len(chunks) == 1 {
			q.chunks.add(name, chunk)
		}
		if ids.To == span.Of(jobs).To {
			break
		}
		rest = &pb.Run{Id: ids.To, Count: rest.Count - uint32(n), Inputs: &pb.Values{Sizes: rest.Inputs.Sizes[n:], Data: rest.Inputs.Data[size-n:]}}
	}
	return chunks, nil
}

// together returns the first of a part's ids, with those whose inputs lie in the same place.
func (p *part) together(ids span.Set) span.Set {
	if chunk := p.chunkOf(ids[0].From); chunk.Len() > 0 {
		return ids.Within(chunk)
	}
	return ids
}

func (p *part) chunkOf(id uint64) span.Span {
	for _, chunk := range p.Chunks {
		if chunk.From <= id && id < chunk.To {
			return fromWire(chunk)
		}
	}
	return span.Span{}
}

// withInputs returns some of a part's runs, which must be together, with their inputs.
// It may fail with errConflict if the part has changed since it was read.
func (q *queue) withInputs(ctx context.Context, p *part, runs []*pb.Run) ([]*pb.Run, error) {
	if runs[0].Inputs != nil {
		return runs, nil
	}
	ids := p.chunkOf(runs[0].Id)
	if ids.Len() == 0 {
		return nil, damaged(p.subject)
	}
	name := inputObject(fromWire(p.Submission), ids)
	chunk := q.chunks.get(name)
	if chunk == nil {
		data, err := q.getObject(ctx, name, p.subject, p.seq)
		if err != nil {
			return nil, err
		}
		if chunk = new(pb.Run); proto.Unmarshal(data, chunk) != nil || !span.Valid(chunk) || span.Of(chunk) != ids || chunk.Inputs == nil {
			return nil, damaged(name)
		}
		q.chunks.add(name, chunk)
	}
	filled := make([]*pb.Run, len(runs))
	for i, r := range runs {
		filled[i] = span.Cut(chunk, span.Of(r))
		filled[i].Step, filled[i].Starts = r.Step, r.Starts
	}
	return filled, nil
}

// A chunkCache keeps the latest chunks of many jobs, which a boss takes bit by bit.
type chunkCache struct {
	mu     sync.Mutex
	names  []string
	chunks []*pb.Run
}

func (c *chunkCache) get(name string) *pb.Run {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.names, name); i >= 0 {
		return c.chunks[i]
	}
	return nil
}

func (c *chunkCache) add(name string, chunk *pb.Run) {
	const most = 32
	if chunk.Count == 1 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.names) == most {
		c.names, c.chunks = slices.Delete(c.names, 0, 1), slices.Delete(c.chunks, 0, 1)
	}
	c.names, c.chunks = append(c.names, name), append(c.chunks, proto.CloneOf(chunk))
}
