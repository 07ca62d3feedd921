package cluster

import (
	"cmp"
	"context"
	"fmt"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// Format 2 reads every record of format 1 as it is. But a boss of format 1 would spoil
// the new records, and checks the format only when it starts. So the stream of format 2
// does not take the subject of such a boss's heartbeat. That ends each of its atomic
// batches, so it can change no job, and gets no lease under which to claim or sweep.
const (
	format1 = "1"
	format2 = "2"
	// The counters need little room, but an account may demand a limit.
	countersSize = 1 << 20
)

// upgradeNotice is the subject of a record that a boss of format 1 cannot read as a
// heartbeat. So it names that subject in an error, where it would give outdated counts.
func (s subjects) upgradeNotice() string { return s.prefix + heartbeatKind + ".UPGRADE-THIS-BOSS" }

func (c *connection) jobsLayout(size int64) stream.Layout {
	s := c.subjects
	return stream.Layout{
		Name: "bossworker_" + c.options.Name + "_jobs", Format: format2, MaxBytes: size,
		Subjects: []string{
			s.all(workKind), s.all(pendingKind), s.all(resultKind), s.all(outputKind), s.all(keyKind), s.all(blobKind),
			s.pause(), s.currentHeartbeats(), s.upgradeNotice(),
		},
		Records: s.prefix, Announcements: s.announcements,
	}
}

// openStreams finds or creates the queue's streams, and brings them to the current
// format and size. It is safe to repeat, and to kill.
func (c *connection) openStreams(ctx context.Context) (objects *objectStore, err error) {
	name := "bossworker_" + c.options.Name
	layout := c.jobsLayout(cmp.Or(c.options.Size, DefaultSize))
	c.jobs, err = c.client.Ensure(ctx, layout)
	if err != nil {
		return nil, err
	}
	if format := c.jobs.Format(); format != format1 && format != format2 {
		return nil, stream.Permanent(fmt.Errorf("the stream %s has format %q, and this bossworker knows only 1 and 2", layout.Name, format))
	}
	if err := c.reconfigure(ctx); err != nil {
		return nil, err
	}
	c.ids, err = c.client.Ensure(ctx, stream.Layout{
		Name: name + "_ids", Format: format1, Subjects: []string{c.subjects.counters + "*"}, MaxBytes: countersSize, Counters: true,
	})
	if err != nil {
		return nil, err
	}
	objects = &objectStore{bucket: name}
	objects.stream, err = c.client.Open(ctx, "OBJ_"+name)
	if objects.stream == nil {
		return objects, err
	}
	notice, err := c.jobs.Last(ctx, c.subjects.upgradeNotice())
	if notice == nil && err == nil {
		err = c.jobs.Store(ctx, stream.Write{Subject: c.subjects.upgradeNotice(), Data: []byte{0}})
	}
	return objects, err
}

func (c *connection) reconfigure(ctx context.Context) error {
	state, err := c.jobs.List(ctx, "")
	if err != nil {
		return err
	}
	size := cmp.Or(c.options.Size, state.MaxBytes)
	if size == state.MaxBytes && c.jobs.Format() == format2 {
		return nil
	}
	// The server would make room by dropping the oldest records.
	if size != state.MaxBytes && (size < state.MaxBytes || state.MaxBytes <= 0) && size < 2*state.Bytes {
		return stream.Permanent(fmt.Errorf("it holds %d bytes, and cannot shrink to less than twice that", state.Bytes))
	}
	if c.jobs.Format() == format1 {
		if err := c.checkNoOlderBoss(ctx); err != nil {
			return err
		}
	}
	return c.jobs.Reconfigure(ctx, c.jobsLayout(size))
}

// checkNoOlderBoss fails while a boss of format 1 is alive, since shutting it out would kill its jobs.
func (c *connection) checkNoOlderBoss(ctx context.Context) error {
	members, err := listMembers(ctx, c, c.subjects.prefix+heartbeatKind+".*", func(*stream.Record) {})
	for _, m := range members {
		if m.alive() {
			boss := m.heartbeat.Member
			return fmt.Errorf("a boss of an earlier version still uses it (host %q, pid %d), and this one begins when all those have stopped", boss.Host, boss.Pid)
		}
	}
	return err
}
