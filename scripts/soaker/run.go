package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

// soakRun soaks `bossworker run`, with this program as the command.
func (s *soak) soakRun(q quota) error {
	slow := &call{way: "run", jobs: behindSlowJob(q.jobs, Job{OutputSize: heavyBytes})}
	plan := func(d random) *call { return d.planCommands(min(max(q.jobs/2, 10), 200)) }
	return s.soakCommand(q, slow, plan, (*commandRun).arguments)
}

// soakCommand runs an ordered call whose first job is slow, and then the calls
// that plan draws, until the quota is met.
func (s *soak) soakCommand(q quota, slow *call, plan func(random) *call, arguments func(*commandRun, string) []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	runCall := func(c *call, d random, ordered, faults bool) error {
		r := &commandRun{soak: s, call: c, random: d, ordered: ordered, answered: map[int]bool{}}
		defer s.requireClean(c.way)
		return r.run(arguments(r, self), faults)
	}
	met := s.quotaMet(q)
	slow.steps, slow.options = 1, client.Options{Attempts: 1, Concurrency: 4}
	if s.number(slow) {
		go s.releaseWhenStill(slow, s.measureAll)
		err = runCall(slow, s.newRandom(), true, false)
	}
	for err == nil && s.violationsSoFar() == nil && !met() {
		d := s.newRandom()
		if c := plan(d); s.number(c) {
			err = runCall(c, d, d.oneIn(3), q.faults > 0)
		}
	}
	return err
}

// planCommands is plan, for jobs that take milliseconds just to start.
func (d random) planCommands(most int) *call {
	c := &call{way: "run", steps: 1, jobs: make([]Job, 1+d.IntN(most)), after: d.duration(time.Second)}
	c.ending = pick(d, completion, completion, completion, cancellation, deadline, abandonment)
	c.options = client.Options{
		Attempts: pick(d, 1, 1, 2, 3), Timeout: pick(d, 0, 200*time.Millisecond), FailFast: d.oneIn(10), Concurrency: pick(d, 2, 4, 8, 20),
	}
	if c.options.Concurrency > 8 {
		c.options.PerWorker = c.options.Concurrency // or some share of that
	}
	acts := []act{flake, fail, panics, hang, spin, spawn}
	if c.options.Timeout == 0 {
		acts = acts[:3]
	}
	for i := range c.jobs {
		j := &c.jobs[i]
		j.Pause, j.OutputSize, j.Data = d.duration(30*time.Millisecond), d.upTo(pick(d, 100, 100, 100, 2<<20)), noise(i, d.upTo(4<<10))
		if d.oneIn(25) {
			j.Act = pick(d, acts...)
		}
	}
	return c
}

// A commandRun is one `bossworker run`.
type commandRun struct {
	*soak
	*call
	random
	ordered  bool
	piped    bool
	lineEnds []int        // where each job ends in the input
	answered map[int]bool // by number
	seen, ok int

	suspension sync.Mutex // held from Ctrl-Z until the resume
}

func (r *commandRun) arguments(self string) []string {
	o := r.options
	args := []string{"run", "--json", "--grace", grace.String(), "-j", strconv.Itoa(o.Concurrency), "--attempts", strconv.Itoa(o.Attempts), "--timeout", o.Timeout.String()}
	if r.ordered {
		args = append(args, "-k")
	}
	if o.FailFast {
		args = append(args, "--fail-fast")
	}
	if r.ending == deadline {
		args = append(args, "--deadline", r.after.String())
		r.stoppedAt.Store(uint32(now()) + uint32(r.after.Milliseconds()))
	}
	r.piped = r.oneIn(3)
	if r.piped { // each job is a block on its command's stdin
		return append(args, "--pipe", "-N1", `IFS= read -r job; exec '`+self+`' job "$job"`)
	}
	return append(args, self, "job", "{}")
}

func (r *commandRun) run(args []string, faults bool) error {
	var input, stderr bytes.Buffer
	for i := range r.jobs {
		if err := json.NewEncoder(&input).Encode(&r.jobs[i]); err != nil {
			return err
		}
		r.lineEnds = append(r.lineEnds, input.Len())
	}
	r.began = now()
	cmd := exec.Command(r.bossworker, args...)
	cmd.Stdin, cmd.Stderr = &input, &stderr
	// A shell gives each command a process group too. The soak's own group may be orphaned,
	// and there the kernel discards a Ctrl-Z that comes before the command has a handler.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	defer time.AfterFunc(r.after, r.interruption(cmd.Process)).Stop()

	stopFaults := func() {}
	r.read(stdout, sync.OnceFunc(func() { // a worker that is killed before this fails the start
		if faults {
			stopFaults = r.startFaults(cmd.Process)
		}
	}))
	_ = cmd.Wait() // its status is judged next
	r.judge(cmd.ProcessState, stderr.String())
	stopFaults()
	return nil
}

func (r *commandRun) startFaults(p *os.Process) (stop func()) {
	pids := inRole(p.Pid, "boss")
	if len(pids) == 0 {
		return func() {}
	}
	ctrlZ := func(ctx context.Context, d random) {
		resume, pressed := r.pressCtrlZ(p)
		defer resume()
		if pressed {
			r.injected.add("Ctrl-Z")
			sleep(ctx, d.duration(100*time.Millisecond))
		}
	}
	bosses := func() []boss { return []boss{{parent: p.Pid, pid: pids[0]}} }
	return r.injectFaults(r.random, bosses, []fault{{12, ctrlZ}}, 2*r.interval)
}

// interruption returns what brings about the call's ending.
func (r *commandRun) interruption(p *os.Process) func() {
	signal, bossOnly, suspend := pick(r.random, syscall.SIGINT, syscall.SIGTERM), r.oneIn(2), r.oneIn(2)
	return func() {
		if r.ending != cancellation && r.ending != abandonment {
			return
		}
		when := ""
		if r.ending == abandonment && suspend {
			resume, _ := r.pressCtrlZ(p)
			defer resume()
			when = " during a suspension"
		}
		bosses := inRole(p.Pid, "boss")
		r.stoppedAt.Store(uint32(now()))
		switch {
		case r.ending == cancellation:
			_ = p.Signal(signal)
			r.injected.add("run interrupted")
		case bossOnly && len(bosses) > 0:
			signalChild(p.Pid, bosses[0], syscall.SIGKILL)
			r.injected.add("boss killed" + when)
		default:
			_ = p.Kill()
			r.injected.add("run killed" + when)
		}
	}
}

func (r *commandRun) read(stdout io.Reader, underWay func()) {
	statuses := map[string]client.Status{}
	for status := range client.StatusSkipped + 1 {
		statuses[status.String()] = status
	}
	for lines := json.NewDecoder(stdout); ; {
		var line struct {
			Seq, Attempts                        int
			Input, Status, Error, Stdout, Stderr string
			Exact                                []byte `json:"stdout_base64"`
			ExactStderr                          []byte `json:"stderr_base64"`
			Output                               string
		}
		if err := lines.Decode(&line); err != nil {
			if err != io.EOF && r.ending != abandonment {
				r.broken(1, "%v, in the output of %v", err, r.call)
			}
			return
		}
		underWay()
		status, known := statuses[line.Status]
		if !known || !r.isInput(line.Seq, line.Input) || (r.ordered && line.Seq != r.seen+1) {
			r.broken(1, "line %d has number %d and status %q for the input %.40q, in %v", r.seen+1, line.Seq, line.Status, line.Input, r.call)
			continue
		}
		j := &r.jobs[line.Seq-1]
		r.seen++
		if status == client.StatusOK {
			r.ok++
		}
		if !r.answered[line.Seq] { // only now is it known to have been read
			r.answered[line.Seq] = true
			r.submitted(r.call, j)
		}
		var answer *Answer
		if r.way == "map" { // where stdout holds the answers, and jobs chatter on stderr
			line.Stdout, line.Exact = line.Stderr, line.ExactStderr
			if status == client.StatusOK {
				answer = new(Answer)
				_ = json.Unmarshal([]byte(line.Output), answer) // a bad one is a wrong answer
			}
		}
		if line.Exact == nil {
			line.Exact = []byte(line.Stdout)
		}
		r.checkOutput(r.call, j, line.Attempts, line.Exact)
		stopped := r.stoppedAt.Load() != 0
		expected := stopped || r.options.FailFast
		if status == client.StatusCrashed {
			expected = stopped && r.ending == abandonment
		}
		r.result(r.call, j, outcome{status: status, answer: answer, message: line.Error + line.Stderr, attempts: line.Attempts, prompt: !r.ordered, expected: expected})
	}
}

// isInput reports whether a result names the input of the job with its number.
func (r *commandRun) isInput(seq int, input string) bool {
	if seq < 1 || seq > len(r.jobs) {
		return false
	}
	if r.piped {
		return strings.HasSuffix(input, " to "+strconv.Itoa(r.lineEnds[seq-1]))
	}
	var job Job
	err := json.Unmarshal([]byte(input), &job)
	return err == nil && job.ID == r.jobs[seq-1].ID
}

// judge checks that the exit status tells the truth.
func (r *commandRun) judge(state *os.ProcessState, stderr string) {
	code, stopped := state.ExitCode(), r.stoppedAt.Load() != 0
	whole := r.seen == len(r.jobs)
	if code == 124 {
		r.injected.add("deadline passed")
	}
	if stopped && r.ending == abandonment {
		// Nobody is left to say which of the rest had started.
		for i := range r.jobs {
			if !r.answered[i+1] {
				r.record[r.jobs[i].ID].allowed[0] = uint8(r.mostStarts())
			}
		}
	}
	allOK := r.ok == len(r.jobs)
	if (code == 0 && !allOK) || (code == 1 && allOK) || (!stopped && (code < 0 || code > 1 || (!whole && !r.options.FailFast))) {
		r.broken(1, "%v after %d results, %d of them ok, in %v: %.1000s", state, r.seen, r.ok, r.call, stderr)
	}
	if late := now().since(moment(r.stoppedAt.Load())); stopped && late > r.slack {
		r.broken(5, "ended %v after it was stopped: %v", late, r.call)
	}
}
