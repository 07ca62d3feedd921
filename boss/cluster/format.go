package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// Format 2 reads every record of format 1 as it is. The two differ in the subjects that
// their streams accept (migrate.go).
const (
	format1 = "1"
	format2 = "2"
	// The counters need little room, but an account may demand a limit.
	countersSize = 1 << 20
)

// bucket is the name of format 1's object store, with which the other streams' names begin.
func (c *connection) bucket() string { return "bossworker_" + c.options.Name }

func (c *connection) jobsLayout(size int64) stream.Layout {
	s := c.subjects
	return stream.Layout{
		Name: c.bucket() + "_jobs", Format: format2, MaxBytes: size,
		Subjects: []string{
			s.all(workKind), s.all(pendingKind), s.all(resultKind), s.all(outputKind), s.all(keyKind), s.all(blobKind),
			s.pause(), s.currentHeartbeats(), s.upgradeNotice(),
		},
		Records: s.prefix, Announcements: s.announcements,
	}
}

func (c *connection) idsLayout(size int64) stream.Layout {
	s := c.subjects
	return stream.Layout{
		Name: c.bucket() + "_ids", Format: format2, MaxBytes: size,
		Subjects: []string{s.increments + ">"}, Records: s.counters, Increments: s.increments,
	}
}

// objectsLayout accepts only a subject that nobody writes to, since a stream must have one.
func (c *connection) objectsLayout() stream.Layout {
	return stream.Layout{Name: "OBJ_" + c.bucket(), Format: format2, Subjects: []string{"$O." + c.bucket() + ".closed"}}
}

// openStreams finds or creates the queue's streams, and brings them to the size in the
// options. It is safe to repeat, and to kill.
func (c *connection) openStreams(ctx context.Context) (objects *objectStore, err error) {
	c.jobs, err = c.ensureCurrent(ctx, c.jobsLayout(cmp.Or(c.options.Size, DefaultSize)))
	if err != nil {
		return nil, err
	}
	c.ids, err = c.ensureCurrent(ctx, c.idsLayout(countersSize))
	if err != nil {
		return nil, err
	}
	if err := c.resize(ctx); err != nil {
		return nil, err
	}
	objects = &objectStore{bucket: c.bucket()}
	objects.stream, err = c.client.Open(ctx, c.objectsLayout().Name)
	return objects, err
}

// ensureCurrent finds or creates a stream, and refuses one of another format.
func (c *connection) ensureCurrent(ctx context.Context, layout stream.Layout) (*stream.Stream, error) {
	s, err := c.client.Ensure(ctx, layout)
	if err != nil {
		return nil, err
	}
	if s.Format() == format1 {
		return nil, stream.Permanent(fmt.Errorf("the stream %s has an earlier version's format: stop the old bosses, and run "+
			"`bossworker migrate --nats %s --queue %s` with this boss's credentials", layout.Name, c.options.URL, c.options.Name))
	}
	return s, checkFormat(s)
}

// checkFormat refuses a stream that a later version has written.
func checkFormat(s *stream.Stream) error {
	if format := s.Format(); format != format1 && format != format2 {
		return stream.Permanent(fmt.Errorf("the stream %s has format %q, and this bossworker knows only 1 and 2", s.Name(), format))
	}
	return nil
}

func (c *connection) resize(ctx context.Context) error {
	state, err := c.jobs.List(ctx, "")
	size := c.options.Size
	if err != nil || size == 0 || size == state.MaxBytes {
		return err
	}
	// The server would make room by dropping the oldest records.
	if (size < state.MaxBytes || state.MaxBytes <= 0) && size < 2*state.Bytes {
		return stream.Permanent(fmt.Errorf("it holds %d bytes, and cannot shrink to less than twice that", state.Bytes))
	}
	return c.jobs.Reconfigure(ctx, c.jobsLayout(size))
}
