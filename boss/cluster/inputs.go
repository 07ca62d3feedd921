package cluster

import (
	"context"
	"slices"
	"sort"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A run's inputs up to this size stay in its batch, which is often rewritten.
	maxInlineInputs = 32 << 10
	// Larger ones go into blobs of about this size, the chunks. One piece holds that.
	chunkSize = blobPieceSize - 1<<10
	// The same for a secret, and for the input of a later step.
	maxInlineValue = 4 << 10
	cachedChunks   = 32
)

// An inputStore keeps what jobs need in order to run and is too large for their batch.
// It caches the latest chunks of many jobs, which a boss claims bit by bit. It is safe
// for concurrent use.
type inputStore struct {
	conn    *connection
	blobs   *blobStore
	objects *objectStore

	mu    sync.Mutex
	cache []cachedChunk // the oldest first
}

type cachedChunk struct {
	name string
	jobs *pb.Run
}

func inlineSize(inputs *pb.Values) int { return len(inputs.GetData()) + len(inputs.GetSizes()) }

// chunkName returns that of the blob, or in format 1 the object, with the inputs of a chunk.
func chunkName(data *pb.PendingBatch, chunk span.Span) string {
	if data.ChunkName == "" {
		return inputObject(fromWire(data.Submission), chunk)
	}
	return blobName(inputBlob, data.ChunkName, chunk)
}

// store returns a run as it goes into a batch. If its inputs are large, it moves them
// into chunks of that batch, after any that it has.
func (s *inputStore) store(ctx context.Context, data *pb.PendingBatch, jobs *pb.Run) (*pb.Run, error) {
	if inlineSize(jobs.Inputs) <= maxInlineInputs {
		return jobs, nil
	}
	if data.ChunkName == "" {
		data.ChunkName = randomName()
	}
	id, sizes, rest := jobs.Id, jobs.Inputs.Sizes, jobs.Inputs.Data
	for len(sizes) > 0 {
		n, bytes := 1, int(sizes[0])
		for n < len(sizes) && bytes+int(sizes[n])+2*n < chunkSize {
			bytes += int(sizes[n])
			n++
		}
		chunk := &pb.Run{Id: id, Count: uint32(n), Inputs: &pb.Values{Sizes: sizes[:n], Data: rest[:bytes]}}
		data.Chunks = append(data.Chunks, toWire(span.Of(chunk)))
		if err := s.blobs.put(ctx, chunkName(data, span.Of(chunk)), encode(chunk), 0); err != nil {
			return nil, err
		}
		id, sizes, rest = id+uint64(n), sizes[n:], rest[bytes:]
	}
	jobs = span.Copy(jobs)
	jobs.Inputs = nil
	return jobs, nil
}

// storeValue keeps bytes that are needed until some jobs have ended.
func (s *inputStore) storeValue(ctx context.Context, value []byte, ids span.Span) (*pb.StoredValue, error) {
	if len(value) <= maxInlineValue {
		return &pb.StoredValue{Data: value}, nil
	}
	name := blobName(inputBlob, randomName(), ids)
	return &pb.StoredValue{Blob: name}, s.blobs.put(ctx, name, value, 0)
}

// value returns the bytes of one of a batch's values.
func (s *inputStore) value(ctx context.Context, b *batch, value *pb.StoredValue) ([]byte, error) {
	if value.GetBlob() == "" {
		return value.GetData(), nil
	}
	return getNamed(ctx, s.conn, b.subject, b.seq, func() ([]byte, error) { return s.blobs.get(ctx, value.Blob) })
}

// chunkOf returns the chunk that has a job, if any.
func (b *batch) chunkOf(id uint64) span.Span {
	chunks := b.data.Chunks
	i := sort.Search(len(chunks), func(i int) bool { return chunks[i].To > id })
	if i == len(chunks) || chunks[i].From > id {
		return span.Span{}
	}
	return fromWire(chunks[i])
}

// firstChunks returns the span in which the jobs among ids have at most n chunks.
func (b *batch) firstChunks(ids span.Set, n int) span.Span {
	for _, chunk := range b.data.Chunks {
		if !ids.Overlaps(fromWire(chunk)) {
			continue
		}
		if n == 0 {
			return span.Span{To: chunk.From}
		}
		n--
	}
	return span.All
}

// fill returns some of a batch's jobs with their inputs, cut where the chunks end. It
// reads none that are among known. It may fail with stream.ErrConflict if the batch has
// changed since it was read.
func (s *inputStore) fill(ctx context.Context, b *batch, runs, known []*pb.Run) (filled []*pb.Run, err error) {
	var source *pb.Run
	for _, r := range runs {
		if r.Inputs != nil {
			filled = append(filled, r)
			continue
		}
		for rest := span.Of(r); rest.Len() > 0; {
			has := func(source *pb.Run) bool { return span.Of(source).And(span.One(rest.From)).Len() > 0 }
			if i := slices.IndexFunc(known, has); i >= 0 {
				source = known[i]
			} else if source == nil || !has(source) {
				source, err = s.chunk(ctx, b, b.chunkOf(rest.From))
				if err != nil {
					return nil, err
				}
			}
			piece := span.Cut(r, rest.And(span.Of(source)))
			piece.Inputs = span.Cut(source, span.Of(piece)).Inputs
			filled = append(filled, piece)
			rest.From = span.Of(piece).To
		}
	}
	return filled, nil
}

func (s *inputStore) chunk(ctx context.Context, b *batch, ids span.Span) (*pb.Run, error) {
	if ids.Len() == 0 {
		return nil, damaged(b.subject)
	}
	name := chunkName(b.data, ids)
	if jobs := s.cached(name); jobs != nil {
		return jobs, nil
	}
	encoded, err := getNamed(ctx, s.conn, b.subject, b.seq, func() ([]byte, error) {
		if b.data.ChunkName == "" {
			return s.objects.get(ctx, name)
		}
		return s.blobs.get(ctx, name)
	})
	if err != nil {
		return nil, err
	}
	jobs := new(pb.Run)
	if err := proto.Unmarshal(encoded, jobs); err != nil || !span.Valid(jobs) || span.Of(jobs) != ids || len(jobs.Inputs.GetSizes()) == 0 {
		return nil, damaged(name)
	}
	if jobs.Count > 1 {
		s.remember(cachedChunk{name, jobs})
	}
	return jobs, nil
}

func (s *inputStore) cached(name string) *pb.Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, chunk := range s.cache {
		if chunk.name == name {
			return chunk.jobs
		}
	}
	return nil
}

func (s *inputStore) remember(chunk cachedChunk) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.cache) == cachedChunks {
		s.cache = slices.Delete(s.cache, 0, 1)
	}
	s.cache = append(s.cache, chunk)
}
