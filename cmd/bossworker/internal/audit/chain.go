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

// Progress is a host on its way through the chain.
type Progress struct {
	Host inventory.Host
	// Round tells runs on one pool apart, so that each reads the ssh configuration anew.
	Round int
	// Steps are those taken so far.
	Steps []Step
}

// auditor is the state of a worker.
type auditor struct {
	plan Plan

	mu    sync.Mutex
	round int
	ssh   *login.Client
}

var (
	thisAuditor = client.DefineLocal("audit", func(_ context.Context, plan Plan) (*auditor, error) {
		return &auditor{plan: plan}, nil
	}, nil)

	tasks = map[string]client.Task[Progress, Progress]{
		DNS:  defineTask(DNS, (*auditor).resolve),
		Ping: defineTask(Ping, (*auditor).ping),
		SSH:  defineTask(SSH, (*auditor).logInAndCheck),
	}
)

// Tasks lists the tasks of the chain, in order. Limits are set for each.
var Tasks = []string{DNS, Ping, SSH}

// ForWorkers is the plan as the pool's configuration takes it.
func (p *Plan) ForWorkers() client.LocalConfig { return thisAuditor.With(*p) }

func defineTask(name string, handler func(*auditor, context.Context, *Progress) error) client.Task[Progress, Progress] {
	return client.Define(name, func(ctx context.Context, progress Progress) (Progress, error) {
		a := thisAuditor.Get(ctx)
		// A flawed host fails as a job, so that --fail-fast stops at it too. Judge words the finding.
		if a.plan.IsFlawed(progress.Host) {
			return progress, client.Permanent(errors.New("a flawed entry"))
		}
		if !a.plan.applies(name, progress.Host) {
			return progress, nil
		}
		err := handler(a, ctx, &progress)
		return progress, err
	})
}

// Chain joins the tasks that the plan needs, each with the limits that options gives for it.
func (p *Plan) Chain(options func(task string) client.Options) (chain client.Task[Progress, Progress]) {
	needed := slices.DeleteFunc(slices.Clone(Tasks), func(task string) bool { return !slices.Contains(p.Steps, task) })
	for i, name := range needed {
		o := options(name)
		// Each step keeps its own time, so that it can say what was found up to
		// then. The job's timeout is for a handler that is stuck itself.
		o.Timeout, o.Idempotent = p.timeLimit(1), true
		if name == SSH {
			// Any step may need a new login, with its wait at a jump host and its hostname step.
			turnsAtJumpHost := o.PerWorker/login.JumpHandshakes + 1
			o.Timeout, o.Idempotent = p.timeLimit(len(p.Steps)*(turnsAtJumpHost+3)), len(p.Checks) == 0
		}
		task := tasks[name].With(o)
		if i == 0 {
			chain = task
		} else {
			chain = client.Then(chain, task)
		}
	}
	return chain
}

// take runs one step, within the timeout unless that is zero.
func (p *Plan) take(ctx context.Context, name string, timeout time.Duration, check func(context.Context) (Step, error)) Step {
	ctx, cancel := login.Within(ctx, timeout)
	defer cancel()
	step, err := check(ctx)
	if deadline, ok := ctx.Deadline(); ok && err != nil && !time.Now().Before(deadline) {
		err = context.DeadlineExceeded // whatever shape it took on the way
	}
	return p.complete(name, step, err)
}

// add records a step, and returns an error unless it passed.
func (progress *Progress) add(step Step) error {
	progress.Steps = append(progress.Steps, step)
	if step.Status != OK {
		return errors.New(step.Summary())
	}
	return nil
}

func (a *auditor) resolve(ctx context.Context, progress *Progress) error {
	return progress.add(a.plan.take(ctx, DNS, a.plan.Timeout, func(ctx context.Context) (Step, error) {
		return a.plan.checkDNS(ctx, &progress.Host)
	}))
}

func (a *auditor) ping(ctx context.Context, progress *Progress) error {
	h := &progress.Host
	return progress.add(a.plan.take(ctx, Ping, a.plan.Timeout, func(ctx context.Context) (Step, error) {
		if !h.Address.IsValid() { // the dns step was left out
			step, err := a.plan.findAddress(ctx, h)
			if step.Status != OK {
				return step, err
			}
		}
		return Step{Status: OK}, probe.Ping(ctx, h.Address)
	}))
}

func (a *auditor) clientFor(ctx context.Context, round int) (*login.Client, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ssh == nil || a.round < round {
		ssh, err := login.NewClient(ctx, a.plan.Login)
		if err != nil {
			return nil, err
		}
		a.ssh, a.round = ssh, round
	}
	return a.ssh, nil
}
