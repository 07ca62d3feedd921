package boss

import (
	"fmt"
	"strings"

	"github.com/bossworker/bossworker/boss/internal/sched"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// A route takes a session's jobs to where they run, and answers through the
// session's Deliver and Output. It belongs to the scheduler's goroutine. An error
// means that the client has broken the protocol.
type route interface {
	open(*pb.Open) error
	add(group, index uint64, inputs wire.Batch) error
	control(*pb.Control)
	// credit says that the client has read all output up to one that had c.
	credit(c *pb.Credit)
	// stall says whether the client is too far behind for more of its jobs to start.
	stall(bool)
	// queued counts the jobs that wait outside the scheduler.
	queued() int
	// close ends every job with CAUSE_CLOSED. Nothing is called after it.
	close()
}

// A direct route leads to this boss's own scheduler.
type direct struct {
	boss   *boss
	client sched.Client
	groups map[uint64]*sched.Group
}

func newDirect(s *session) *direct {
	return &direct{boss: s.boss, client: sched.Client{Sink: s}, groups: map[uint64]*sched.Group{}}
}

func (d *direct) open(open *pb.Open) error {
	if len(open.Steps) == 0 || d.groups[open.Group] != nil {
		return fmt.Errorf("group %d has no steps, or is open already", open.Group)
	}
	g := d.boss.sched.Open(&d.client, open)
	d.groups[open.Group] = g
	if why := d.boss.unknown(open.Steps); why != "" {
		d.boss.sched.Refuse(g, &pb.Failure{Cause: pb.Cause_CAUSE_UNKNOWN_TASK, Message: []byte(why)})
	}
	return nil
}

// unknown explains that the workers lack the task of one of the steps, if so. A
// boss that has had no worker cannot tell.
func (b *boss) unknown(steps []*pb.Step) string {
	tasks := b.tasks.Load()
	if tasks == nil {
		return ""
	}
	for _, step := range steps {
		if !tasks.has(step.Task) {
			return fmt.Sprintf("the workers have no task %q, only: %s", step.Task, strings.Join(*tasks, ", "))
		}
	}
	return ""
}

func (d *direct) add(group, index uint64, inputs wire.Batch) error {
	g, b := d.groups[group], d.boss
	if g == nil {
		return fmt.Errorf("group %d is not open", group)
	}
	b.sched.Add(g, b.nextJob, index, inputs)
	b.nextJob += uint64(inputs.Len())
	return nil
}

func (d *direct) control(control *pb.Control) {
	g, scheduler := d.groups[control.Group], d.boss.sched
	if g == nil {
		return
	}
	switch action := control.Action.(type) {
	case *pb.Control_Cancel:
		scheduler.Cancel(g, action.Cancel)
	case *pb.Control_CancelJob:
		scheduler.CancelJob(g, action.CancelJob)
	case *pb.Control_Hold:
		scheduler.Hold(g, action.Hold)
	case *pb.Control_Close:
		scheduler.Close(g)
		delete(d.groups, control.Group)
	}
}

func (d *direct) credit(c *pb.Credit) { d.boss.credit(c) }

func (d *direct) stall(stalled bool) { d.client.Stalled = stalled }

func (*direct) queued() int { return 0 }

func (d *direct) close() {
	for _, g := range d.groups {
		d.boss.sched.Close(g)
	}
	d.boss.sched.Settle()
}
