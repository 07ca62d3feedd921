package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// Migrate converts a queue that the first release made, as `bossworker migrate` does, and
// reports whether there was anything to convert. No boss of this version starts on such
// a queue before that, and none of the first release can use it afterwards.
//
// It fails, and changes nothing, while an old boss is alive. It is safe to repeat, to
// interrupt, and to call from several processes at once. It copies no data. Of the
// options it uses the servers, the credentials and the name.
func Migrate(ctx context.Context, options Options) (changed bool, err error) {
	options = options.withDefaults()
	conn, err := dial(options, func(slog.Level, string, string) {}, func() {})
	if err != nil {
		return false, err
	}
	defer conn.close()
	changed, err = conn.migrate(ctx)
	if err != nil {
		return false, fmt.Errorf("cannot migrate the queue %q: %w", options.Name, err)
	}
	return changed, nil
}

// migrate takes the subjects away that a boss of format 1 writes to. Such a boss would
// spoil the new records, may come back after it was cut off, and checks the format only
// when it starts.
//
// Each step is one write that is safe to repeat. The ids come last, so their format
// tells a new boss that all the steps have been taken.
func (c *connection) migrate(ctx context.Context) (changed bool, err error) {
	c.jobs, err = c.client.Open(ctx, c.jobsLayout(0).Name)
	if err != nil {
		return false, err
	}
	if c.jobs == nil {
		return false, errors.New("NATS has no queue of that name")
	}
	if err := checkFormat(c.jobs); err != nil {
		return false, err
	}
	c.ids, err = c.client.Open(ctx, c.idsLayout(0).Name)
	if err != nil {
		return false, err
	}
	// A boss that died while it made the queue has left none, and the next one makes them.
	oldIDs := c.ids != nil && c.ids.Format() == format1
	if c.jobs.Format() == format2 && !oldIDs {
		return false, nil
	}
	if err := c.refuseOldHeartbeats(ctx); err != nil {
		return false, err
	}
	if err := c.closeObjectStore(ctx); err != nil {
		return false, err
	}
	if err := c.jobs.Store(ctx, stream.Write{Subject: c.subjects.upgradeNotice(), Data: []byte{0}}); err != nil {
		return false, err
	}
	if !oldIDs {
		return true, nil
	}
	// Without ids an old boss can accept no job, not even as a single message.
	return true, c.ids.Reconfigure(ctx, c.idsLayout(0))
}

// refuseOldHeartbeats brings the stream of jobs to format 2. A heartbeat ends each atomic
// batch, so an old boss can then change no job, and gets no lease under which to claim
// or sweep. That would kill the jobs of one that is alive, so it fails if there is any.
func (c *connection) refuseOldHeartbeats(ctx context.Context) error {
	if c.jobs.Format() == format2 {
		return nil
	}
	members, err := listMembers(ctx, c, c.subjects.prefix+heartbeatKind+".*", func(*stream.Record) {})
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(members, member.alive); i >= 0 {
		boss, lease := members[i].heartbeat.Member, members[i].remaining().Truncate(time.Second)+time.Second
		return fmt.Errorf("a boss of an earlier version still uses it (host %q, pid %d): stop that boss, or if it has died, wait %v for its lease to end",
			boss.Host, boss.Pid, lease)
	}
	return c.jobs.Reconfigure(ctx, c.jobsLayout(0))
}

// closeObjectStore leaves the large values of format 1 to be read and removed.
func (c *connection) closeObjectStore(ctx context.Context) error {
	layout := c.objectsLayout()
	objects, err := c.client.Open(ctx, layout.Name)
	if objects == nil || err != nil {
		return err
	}
	return objects.Reconfigure(ctx, layout)
}

// upgradeNotice is the subject of a record that a boss of format 1 cannot read as a
// heartbeat. So it names that subject in an error, where it would give outdated counts.
func (s subjects) upgradeNotice() string { return s.prefix + heartbeatKind + ".UPGRADE-THIS-BOSS" }
