package boss

import (
	"log/slog"
	"maps"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/boss/internal/sched"
	pb "github.com/bossworker/bossworker/proto"
)

// A job's output counts as unread once the guest has had it for this long.
const readingTime = time.Second

// A door lets guests in: the clients that dial a daemon's socket.
type door struct {
	pb.UnimplementedBossServiceServer
	*daemon
}

// Session serves a guest, whose jobs end when it leaves.
func (d door) Session(stream pb.BossService_SessionServer) error {
	b, s := d.boss, newSession(d.boss)
	welcome := func() {
		s.route = d.routeFor(s)
		d.guests[s] = struct{}{}
		ready := &pb.Ready{Workers: b.config.Workers, TimeoutNs: d.config.TimeoutNs, MaxQueued: d.config.MaxQueued}
		_, ready.Cluster = d.queue.(queue.SharedQueue)
		s.send(0, func(m *pb.SessionResponse) { m.Ready = ready })
	}
	if err := d.call(stream.Context(), welcome); err != nil {
		return err
	}
	leave := func() { d.dismiss(s) }
	go func() {
		s.receive(stream, leave, func(err error) {
			b.log(slog.LevelWarn, "bad request", err.Error())
			leave()
		})
		<-stream.Context().Done()
		b.events <- leave
	}()
	return s.transmit(stream)
}

// routeFor chooses the way of a guest's jobs. They end with its connection, so
// a queue that no other boss works on has no need to know of them.
func (d *daemon) routeFor(s *session) route {
	if shared, ok := d.queue.(queue.SharedQueue); ok {
		return newCourier(d, shared, s)
	}
	v := &visit{direct: newDirect(s), daemon: d, session: s, holds: map[uint64]uint64{}, owed: map[creditKey]*debt{}}
	v.client.Sink = v
	return v
}

func (d *daemon) dismiss(s *session) {
	if !s.ended {
		s.route.close()
		s.end()
		delete(d.guests, s)
	}
}

// A visit is the direct route of a guest. A job whose output is not read comes to
// a halt and keeps its worker. So that this holds up nobody else, the pool grows
// by one worker for as long, and the job's group starts no more.
type visit struct {
	*direct
	daemon  *daemon
	session *session
	behind  bool              // with its results
	holds   map[uint64]uint64 // by group, as the guest asked
	owed    map[creditKey]*debt
	overdue map[uint64]bool // groups
	spares  int
}

type creditKey struct{ worker, number uint64 }

// A debt is a credit that a job waits for, or soon will.
type debt struct {
	group, index uint64
	timer        *time.Timer
	overdue      bool
}

// Output passes output on, and starts the clock on a credit.
func (v *visit) Output(o *pb.Output, data []byte) {
	if c := o.Credit; c != nil {
		owed := &debt{group: o.Group, index: o.Index}
		v.owed[creditKey{c.Worker, c.Number}] = owed
		owed.timer = time.AfterFunc(readingTime, func() {
			v.boss.events <- func() {
				owed.overdue = true
				v.review()
			}
		})
	}
	v.session.Output(o, data)
}

// Deliver passes results on.
func (v *visit) Deliver(r *pb.Results, outputs []byte) {
	v.daemon.count(r)
	maps.DeleteFunc(v.owed, func(_ creditKey, owed *debt) bool {
		over := owed.group == r.Group && owed.index-r.Index < uint64(r.Count)
		if over && !owed.timer.Stop() {
			// The scheduler is in the middle of something.
			go func() { v.boss.events <- v.review }()
		}
		return over
	})
	v.session.Deliver(r, outputs)
}

func (v *visit) credit(c *pb.Credit) {
	key := creditKey{c.Worker, c.Number}
	if owed := v.owed[key]; owed != nil {
		if delete(v.owed, key); !owed.timer.Stop() {
			v.review()
		}
	}
	v.direct.credit(c)
}

func (v *visit) control(control *pb.Control) {
	switch action := control.Action.(type) {
	case *pb.Control_Hold:
		if v.holds[control.Group] = action.Hold; v.overdue[control.Group] {
			return
		}
	case *pb.Control_Close:
		delete(v.holds, control.Group)
	}
	v.direct.control(control)
}

func (v *visit) stall(behind bool) {
	v.behind = behind
	v.direct.stall(behind || v.spares > 2*int(v.boss.config.Workers))
}

// review brings holds and the pool's size into line with the overdue credits.
func (v *visit) review() {
	b, before := v.boss, v.overdue
	workers := map[uint64]bool{}
	v.overdue = map[uint64]bool{}
	for key, owed := range v.owed {
		if g := v.groups[owed.group]; owed.overdue && g != nil {
			workers[key.worker], v.overdue[owed.group] = true, true
			b.sched.Hold(g, 0)
		}
	}
	for key := range before {
		if g := v.groups[key]; g != nil && !v.overdue[key] {
			hold, asked := v.holds[key]
			if !asked {
				hold = sched.NoHold
			}
			b.sched.Hold(g, hold)
		}
	}
	b.spares += len(workers) - v.spares
	v.spares = len(workers)
	v.stall(v.behind)
	b.resize()
}

func (v *visit) close() {
	v.direct.close()
	clear(v.owed)
	v.review()
}
