package daemon

import (
	"maps"
	"slices"
	"time"

	"github.com/bossworker/bossworker/boss/internal/session"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A job's output counts as unread once the client has had it for this long.
	readTimeout = 25 * time.Millisecond
	// How much unread output goes to disk, for one job and for all together.
	maxSpoolOfJob = 256 << 20
	maxSpool      = 2 << 30
	// How much of it is sent for each credit.
	spoolWindow = 512 << 10
	// The pool grows by its own size for blocked jobs, or by this if that is more.
	leastExtraWorkers = 8
	// Beyond that, a blocked job is ended once its client has read nothing for this long.
	abandonedAfter = 2 * time.Second
)

// A slowReaderGuard keeps a client that does not read its jobs' output from holding
// up the daemon's other clients. It stands between the scheduler and the session.
//
// A job waits for a credit after each window of output, and keeps its worker
// meanwhile. When a credit is overdue, the job's group starts no more jobs. While
// other jobs wait for a worker, the guard gives the credits itself and spools the
// output to disk. A job that fills its spool is blocked after all, and the pool grows
// by one worker for as long.
type slowReaderGuard struct {
	daemon   *Daemon
	session  *session.Session
	byJob    map[jobKey]*stream
	byCredit map[uint64]*stream
	spooling map[uint64]int // streams, by group
	lastID   uint64
}

type jobKey struct{ group, index uint64 }

// A stream is the output of a job, for as long as its client owes a credit for it.
type stream struct {
	guard    *slowReaderGuard
	job      jobKey
	id       uint64 // the number of the credit that the client owes
	timer    *time.Timer
	lastRead time.Time
	owed     *pb.Credit // to the worker
	spool    *spool     // nil until the client's credit is overdue

	// The job's result, if that has come while there was output before it.
	result  *pb.Results
	outputs []byte
}

// unreadOutput is what all of a daemon's guards share.
type unreadOutput struct {
	spooled int64
	waiting map[*stream]struct{} // for a credit that only the client would give so far
	blocked map[*stream]struct{} // by a full spool
}

func newSlowReaderGuard(d *Daemon, s *session.Session) *slowReaderGuard {
	return &slowReaderGuard{daemon: d, session: s, byJob: map[jobKey]*stream{}, byCredit: map[uint64]*stream{}, spooling: map[uint64]int{}}
}

// Output passes output on, or spools it.
func (g *slowReaderGuard) Output(o *pb.Output, data []byte) {
	job, credit := jobKey{o.Group, o.Index}, o.Credit
	s := g.byJob[job]
	o.Credit = nil
	if s == nil && credit != nil {
		s = g.open(job)
		o.Credit = &pb.Credit{Number: s.id}
	}
	if credit != nil {
		s.owed = credit
	}
	if s == nil || s.spool == nil {
		g.session.Output(o, data)
		return
	}
	g.daemon.unread.spooled += s.spool.add(o, data)
	s.offerCredit()
}

func (g *slowReaderGuard) open(job jobKey) *stream {
	g.lastID++
	s := &stream{guard: g, job: job, id: g.lastID, lastRead: time.Now()}
	s.timer = g.daemon.loop.PostAfter(readTimeout, creditOverdue{s})
	g.byJob[job], g.byCredit[s.id] = s, s
	return s
}

// Deliver passes results on, behind their jobs' output.
func (g *slowReaderGuard) Deliver(r *pb.Results, outputs []byte) {
	g.daemon.totals.add(r.Count, r.Failure, r.DurationsNs)
	// A job that has written output has its result alone.
	s := g.byJob[jobKey{r.Group, r.Index}]
	if s == nil {
		g.session.Deliver(r, outputs)
		return
	}
	s.result, s.outputs, s.owed = r, outputs, nil
	s.setBlocked(false)
	if s.spool == nil || s.spool.empty() {
		s.finish()
	}
}

// overdue is a stream's timer.
func (s *stream) overdue() {
	g, d := s.guard, s.guard.daemon
	if g.byCredit[s.id] != s {
		return
	}
	if s.spool == nil {
		s.spool = new(spool)
		g.countSpooling(s.job.group, 1)
		s.offerCredit()
		return
	}
	if _, blocked := d.unread.blocked[s]; !blocked {
		return
	}
	group := g.session.Group(s.job.group)
	if len(d.unread.blocked) <= d.maxExtraWorkers() || time.Since(s.lastRead) < abandonedAfter || group == nil {
		s.timer.Reset(abandonedAfter)
		return
	}
	why := "its client has stopped reading its output, and the daemon has no more room or workers for unread output"
	d.loop.Scheduler.CancelJob(group, s.job.index, &pb.Failure{Cause: pb.Cause_CAUSE_CANCEL, Message: []byte(why)})
}

func (d *Daemon) maxExtraWorkers() int { return max(d.loop.Scheduler.Size(), leastExtraWorkers) }

func (g *slowReaderGuard) countSpooling(group uint64, change int) {
	g.spooling[group] += change
	if open := g.session.Group(group); open != nil {
		g.daemon.loop.Scheduler.SetUnread(open, g.spooling[group] > 0)
	}
	if g.spooling[group] == 0 {
		delete(g.spooling, group)
	}
}

// offerCredit has a job get its credit as soon as its worker is wanted.
func (s *stream) offerCredit() {
	if s.owed != nil {
		s.guard.daemon.unread.waiting[s] = struct{}{}
	}
}

// hurryUnread lets the jobs whose output is unread go on, if others wait for a worker.
func (d *Daemon) hurryUnread() {
	if len(d.unread.waiting) == 0 || !d.loop.Scheduler.ShortOfWorkers() {
		return
	}
	for s := range d.unread.waiting {
		s.creditIfRoom()
	}
	clear(d.unread.waiting)
}

// creditIfRoom lets a job write another window into its spool.
func (s *stream) creditIfRoom() {
	if s.owed == nil {
		return
	}
	d := s.guard.daemon
	full := s.spool.failed() || s.spool.size >= maxSpoolOfJob || d.unread.spooled >= maxSpool
	s.setBlocked(full)
	if full {
		s.timer.Reset(max(abandonedAfter-time.Since(s.lastRead), 0))
		return
	}
	d.loop.Scheduler.Credit(s.owed)
	s.owed = nil
}

func (s *stream) setBlocked(blocked bool) {
	d := s.guard.daemon
	if _, was := d.unread.blocked[s]; was == blocked {
		return
	}
	if blocked {
		d.unread.blocked[s] = struct{}{}
	} else {
		delete(d.unread.blocked, s)
	}
	d.loop.Defer(blockedJobsChanged{d})
}

// credit says that the client has read all that it has been sent of a job's output.
func (g *slowReaderGuard) credit(c *pb.Credit) {
	s := g.byCredit[c.Number]
	if s == nil {
		return
	}
	s.lastRead = time.Now()
	for sent := 0; s.spool != nil && !s.spool.empty(); {
		o, data, err := s.spool.next()
		if err != nil {
			s.lose(pb.Cause_CAUSE_CANCEL, "its output could not be read back from the daemon's disk: "+err.Error())
			return
		}
		o.Group, o.Index = s.job.group, s.job.index
		g.session.Output(o, data)
		sent += len(data) + session.ItemSize
		if sent >= spoolWindow {
			g.session.Output(&pb.Output{Group: o.Group, Index: o.Index, Attempt: o.Attempt, Credit: &pb.Credit{Number: s.id}}, nil)
			return
		}
	}
	s.finish()
}

// finish forgets a stream that has nothing left to send.
func (s *stream) finish() {
	g, d := s.guard, s.guard.daemon
	s.timer.Stop()
	delete(g.byJob, s.job)
	delete(g.byCredit, s.id)
	delete(d.unread.waiting, s)
	s.setBlocked(false)
	if s.spool != nil {
		d.unread.spooled -= s.spool.size
		s.spool.close()
		g.countSpooling(s.job.group, -1)
	}
	if s.owed != nil {
		d.loop.Scheduler.Credit(s.owed)
	}
	if s.result != nil {
		g.session.Deliver(s.result, s.outputs)
	}
}

// lose drops what is left of a job's output, so the job cannot be ok.
func (s *stream) lose(cause pb.Cause, why string) {
	g := s.guard
	failure := &pb.Failure{Status: pb.Status_STATUS_CANCELLED, Cause: cause, Message: []byte(why)}
	if group := g.session.Group(s.job.group); s.result == nil && group != nil {
		g.daemon.loop.Scheduler.CancelJob(group, s.job.index, failure)
	}
	if s.result != nil && s.result.Failure == nil {
		s.result.Failure = failure
	}
	if g.byCredit[s.id] == s {
		s.finish()
	}
}

// close follows the end of all the client's jobs.
func (g *slowReaderGuard) close() {
	for _, s := range slices.Collect(maps.Values(g.byJob)) {
		s.lose(pb.Cause_CAUSE_CLOSED, "some of its output was not read")
	}
}
