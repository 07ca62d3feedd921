package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const collectionDelay = 100 * time.Millisecond

// A collector removes what jobs no longer need, shortly after they have ended. What it
// misses, as when its boss dies, expires or is found by the sweeper.
type collector struct {
	conn    *connection
	index   *index
	writer  *writer
	blobs   *blobStore
	objects *objectStore
	pending *batcher[garbage]
}

// garbage is one of a blob, an object, a subject of output and a key.
type garbage struct {
	blob, object, output, key string
	// It is needed while any of these jobs is unfinished.
	neededBy span.Span
}

// afterEnd is called when some jobs of a batch have ended, and others are left.
func (c *collector) afterEnd(data *pb.PendingBatch, ended span.Set, left []*pb.Run, keyExpires bool) {
	unfinished := idsOf(left)
	for _, chunk := range data.Chunks {
		ids := fromWire(chunk)
		switch {
		case !ended.Overlaps(ids) || unfinished.Overlaps(ids):
		case data.ChunkName == "":
			c.pending.add(garbage{object: chunkName(data, ids), neededBy: ids})
		default:
			c.pending.add(garbage{blob: chunkName(data, ids), neededBy: ids})
		}
	}
	for id, input := range data.StepInputs {
		if input.GetBlob() != "" && ended.Has(span.One(id)) {
			c.pending.add(garbage{blob: input.Blob})
		}
	}
	if len(left) > 0 {
		return
	}
	if name := data.Secret.GetBlob(); name != "" {
		c.pending.add(garbage{blob: name, neededBy: spanIn(name)})
	}
	if len(data.Spec.Key) > 0 && !keyExpires {
		c.pending.add(garbage{key: c.conn.subjects.key(data.Spec.Key), neededBy: fromWire(data.Submission)})
	}
}

// discard removes blobs that no record names.
func (c *collector) discard(blobs []string) {
	for _, name := range blobs {
		c.pending.add(garbage{blob: name})
	}
}

// discardResults removes the values of a result batch that has been deleted.
func (c *collector) discardResults(data *pb.ResultBatch) {
	if data.Blob != "" || data.Object != "" {
		c.pending.add(garbage{blob: data.Blob, object: data.Object})
	}
}

// discardOutput removes the output of results that have been deleted.
func (c *collector) discardOutput(results []*pb.Run, written map[uint64]uint64) {
	for _, r := range results {
		for id := range entriesOf(span.Set{span.Of(r)}, written) {
			c.pending.add(garbage{output: c.conn.subjects.output(id, r.Generation)})
		}
	}
}

func (c *collector) flush(ctx context.Context) { c.pending.flush(ctx) }

func (c *collector) collectAll(all []garbage) {
	const together = 16
	seen := map[garbage]bool{}
	all = slices.DeleteFunc(all, func(g garbage) bool {
		repeated := seen[g]
		seen[g] = true
		return repeated
	})
	for some := range slices.Chunk(all, together) {
		stream.Concurrently(len(some), func(i int) {
			err := c.collect(c.conn.background.ctx, some[i])
			if errors.Is(err, stream.ErrGaveUp) {
				c.pending.add(some[i])
			} else {
				c.conn.background.report("cannot clean up", err)
			}
		})
	}
}

func (c *collector) collect(ctx context.Context, g garbage) error {
	if g.key != "" {
		return c.expireKey(ctx, g.key, g.neededBy)
	}
	if g.neededBy.Len() > 0 {
		if needed, err := c.index.exist(ctx, g.neededBy, false); needed || err != nil {
			return err
		}
	}
	switch {
	case g.blob != "":
		return c.blobs.remove(ctx, g.blob)
	case g.output != "":
		return c.conn.jobs.Purge(ctx, g.output, 0)
	}
	o, err := c.objects.describe(ctx, g.object)
	if errors.Is(err, errMissing) {
		return nil
	} else if err != nil {
		return err
	}
	return c.objects.remove(ctx, o)
}

// expireKey lets the key of a submission that has ended expire with its results.
func (c *collector) expireKey(ctx context.Context, subject string, submission span.Span) error {
	record, err := c.conn.jobs.Last(ctx, subject)
	if record == nil || string(record.Data) != string(encode(toWire(submission))) {
		return err
	}
	if unfinished, err := c.index.exist(ctx, submission, false); unfinished || err != nil {
		return err
	}
	var t transaction
	t.replace(subject, record.Seq, record.Data, c.conn.options.Keep)
	return c.writer.commit(ctx, &t)
}
