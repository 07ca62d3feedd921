package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The object store holds what is too large for the stream. Each name says when
// the object may go: inputs with their submission, results at a time.
const (
	inputPrefix  = "input."  // FIRST.FROM-TO: the chunk's first job, and the submission
	resultPrefix = "result." // RANDOM.SECONDS

	chunkSize = 512 << 10
)

type objects struct {
	jetstream.ObjectStore
	bucket string
	stream jetstream.Stream
}

func inputObject(submission, chunk span.Span) string {
	return fmt.Sprintf("%s%d.%s", inputPrefix, chunk.From, spanName(submission))
}

func resultObject(expires time.Time) string {
	return fmt.Sprintf("%s%s.%d", resultPrefix, randomName(), expires.Unix()+1)
}

func (q *queue) provideObjects(ctx context.Context, bucket string) (err error) {
	q.objects, err = persist(ctx, q, func(ctx context.Context) (o objects, err error) {
		o.bucket = bucket
		if o.ObjectStore, err = q.js.ObjectStore(ctx, bucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			err = replicated(func(replicas int) (err error) {
				o.ObjectStore, err = q.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Replicas: replicas})
				return err
			})
		}
		if err == nil {
			o.stream, err = q.js.Stream(ctx, "OBJ_"+bucket)
		}
		return o, err
	})
	return err
}

// transfer repeats the moving of an object, giving it twice the time after each try.
func (q *queue) transfer(ctx context.Context, size int, move func(context.Context) error) error {
	const slowest = 4 << 20 // bytes a second
	allowed := q.requestTime() + time.Duration(size/slowest)*time.Second
	for limit := time.Now().Add(q.patience() + 4*allowed); ; {
		attempt, cancel := q.bound(ctx, allowed)
		err := move(attempt)
		if attempt.Err() != nil {
			allowed *= 2
		}
		cancel()
		if err == nil || !passing(err) || time.Now().After(limit) || q.ctx.Err() != nil || sleep(ctx, retryPause) != nil {
			return err
		}
	}
}

func (q *queue) putObject(ctx context.Context, meta jetstream.ObjectMeta, data []byte) error {
	err := q.transfer(ctx, len(data), func(ctx context.Context) error {
		_, err := q.objects.Put(ctx, meta, &pacedReader{bytes.NewReader(data), func() error { return q.awaitIntake(ctx) }, 0})
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot put %d bytes into the object store: %w", len(data), err)
	}
	return nil
}

// A pacedReader calls wait now and then. The library sends as fast as it can read,
// and a server drops what is more than 128 MiB ahead of its disk.
type pacedReader struct {
	reader io.Reader
	wait   func() error
	ahead  int
}

func (r *pacedReader) Read(p []byte) (int, error) {
	if r.ahead += len(p); r.ahead > 8<<20 {
		r.ahead = 0
		if err := r.wait(); err != nil {
			return 0, err
		}
	}
	return r.reader.Read(p)
}

// awaitIntake returns when the object store has come to all that was sent to it,
// by sending a message that it must refuse.
func (q *queue) awaitIntake(ctx context.Context) error {
	m := &nats.Msg{Subject: q.objects.subject("C", "none"), Header: nats.Header{jetstream.ExpectedStreamHeader: {"none"}}}
	_, err := q.conn.RequestMsgWithContext(ctx, m)
	return err
}

func (q *queue) getObject(ctx context.Context, name string) (data []byte, err error) {
	err = q.transfer(ctx, 0, func(ctx context.Context) (err error) {
		// A replica that lags says "not found", which passes.
		data, err = q.objects.GetBytes(ctx, name)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("cannot get %s from the object store: %w", name, err)
	}
	return data, nil
}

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
		data, err := q.getObject(ctx, name)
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
