package audit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/probe"
)

// Workers is the size of an audit's pool. Its jobs only wait, so one process
// serves, and only one process can count the handshakes at each jump host.
const Workers = 1

// Visit is a host on its way through the chain.
type Visit struct {
	Host inventory.Host
	// Round tells runs on one pool apart, so that each reads the ssh configuration anew.
	Round int
	// Steps are those taken so far.
	Steps []Step
}

// auditor is the state of a worker.
type auditor struct {
	Plan

	mu    sync.Mutex
	round int
	ssh   *login.Client
}

var (
	thisWorker auditor

	tasks = map[string]client.Task[Visit, Visit]{
		DNS:  client.Define(DNS, thisWorker.resolve),
		Ping: client.Define(Ping, thisWorker.ping),
		SSH:  client.Define(SSH, thisWorker.logIn),
	}
)

// Tasks lists the tasks of the chain, in order. Limits are set for each.
var Tasks = []string{DNS, Ping, SSH}

// Adopt makes p the plan of this worker's jobs. It is for a start hook.
func (p *Plan) Adopt() { thisWorker.Plan = *p }

// Chain joins the tasks that the plan needs, each with the limits that options gives for it.
func (p *Plan) Chain(options func(task string) client.Options) (chain client.Task[Visit, Visit]) {
	needed := slices.DeleteFunc(slices.Clone(Tasks), func(task string) bool { return !slices.Contains(p.Steps, task) })
	for i, name := range needed {
		o := options(name)
		// Each step keeps its own time, so that it can say what was found up to
		// then. The job's timeout is for a handler that is stuck itself.
		o.Timeout, o.Idempotent = p.backstop(1), true
		if name == SSH {
			turnsAtJumpHost := o.PerWorker/login.JumpHandshakes + 1
			o.Timeout, o.Idempotent = p.backstop(len(p.Steps)+turnsAtJumpHost), len(p.Checks) == 0
		}
		if task := tasks[name].With(o); i == 0 {
			chain = task
		} else {
			chain = client.Then(chain, task)
		}
	}
	return chain
}

// take adds a step to the visit, if it applies, and returns an error unless it passed.
func (p *Plan) take(ctx context.Context, v *Visit, name string, timeout time.Duration, check func(context.Context) (Step, error)) error {
	if !p.applies(name, v.Host) {
		return nil
	}
	ctx, cancel := login.Within(ctx, timeout)
	defer cancel()
	step, err := check(ctx)
	if deadline, ok := ctx.Deadline(); ok && err != nil && !time.Now().Before(deadline) {
		err = context.DeadlineExceeded // whatever shape it took on the way
	}
	step = p.verdict(name, step, err)
	if v.Steps = append(v.Steps, step); step.Status != OK {
		return errors.New(step.Summary())
	}
	return nil
}

func (a *auditor) resolve(ctx context.Context, v Visit) (Visit, error) {
	err := a.take(ctx, &v, DNS, a.Timeout, func(ctx context.Context) (Step, error) { return a.checkDNS(ctx, v.Host) })
	return v, err
}

func (a *auditor) ping(ctx context.Context, v Visit) (Visit, error) {
	err := a.take(ctx, &v, Ping, a.Timeout, func(ctx context.Context) (Step, error) {
		return Step{Status: OK}, probe.Ping(ctx, v.Host.Address)
	})
	return v, err
}

func (a *auditor) logIn(job context.Context, v Visit) (Visit, error) {
	var (
		session *login.Session
		refusal error
	)
	// Open keeps the time, since waiting for a jump host must not count.
	err := a.take(job, &v, SSH, 0, func(context.Context) (Step, error) {
		session, refusal = a.open(job, v)
		return Step{Status: OK}, refusal
	})
	if session == nil {
		if failure, ok := errors.AsType[*login.Failure](refusal); !ok || !failure.Unreached {
			err = client.Permanent(err)
		}
		return v, err
	}
	for _, name := range a.Steps[slices.Index(a.Steps, SSH)+1:] {
		err := a.take(job, &v, name, a.Timeout, func(ctx context.Context) (Step, error) {
			return a.remoteStep(ctx, session, name, v.Host)
		})
		if err != nil {
			session.Abandon() // --fail-fast is waiting for this result
			return v, err
		}
	}
	session.Close()
	return v, nil
}

func (a *auditor) open(ctx context.Context, v Visit) (*login.Session, error) {
	ssh, err := a.clientFor(ctx, v.Round)
	if err != nil {
		return nil, err
	}
	return ssh.Open(ctx, v.Host, a.Timeout)
}

func (a *auditor) clientFor(ctx context.Context, round int) (*login.Client, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ssh == nil || a.round < round {
		ssh, err := login.NewClient(ctx, a.Login)
		if err != nil {
			return nil, err
		}
		a.ssh, a.round = ssh, round
	}
	return a.ssh, nil
}
