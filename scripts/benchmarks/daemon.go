package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

func init() { suites["daemon"] = daemon }

// daemon races the durable queue against asynq on a Redis that syncs every write,
// and times the client commands on an empty queue and on a long one.
func daemon(b *bench) ([]row, error) {
	version, err := output(exec.Command("redis-server", "--version"))
	if err != nil {
		return nil, fmt.Errorf("this suite needs Redis: %w", err)
	}
	fmt.Printf("Peer: asynq on %s\n\n", strings.Join(strings.Fields(version)[:3], " "))
	var programs [3]string
	for i, dir := range []string{"cmd/bossworker", "scripts/benchmarks/queue", "scripts/benchmarks/asynq"} {
		if programs[i], err = b.build(dir); err != nil {
			return nil, err
		}
	}
	rig := daemonRig{b, programs[0], programs[1]}
	asynq := []peer{{name: "asynq", measure: printed(programs[2], "10000", "always")}}
	tiny := func(jobs, perCall, callers string) measure {
		return rig.fresh(func(d *served) (float64, error) { return printed(rig.client, d.socket, jobs, perCall, callers)() })
	}
	submit := func(d *served) (float64, error) { return d.milliseconds(`^\d+$`, "submit", "true") }
	rows := []row{
		{work: "tiny durable jobs, to the stored result; 1,000 a call", unit: "/s", ours: tiny("1000000", "1000", "1"), peers: asynq, must: 10, bound: 50_000},
		{work: "the same, one a call from 64 goroutines", unit: "/s", ours: tiny("200000", "1", "64"), peers: asynq, must: 10, bound: 50_000},
		{work: "the same, through `submit --task --wait`", unit: "/s", ours: rig.fresh((*served).pipe), peers: asynq, must: 10, bound: 50_000},
		{work: "one `submit`", unit: "ms", lowerIsBetter: true, bound: 15, ours: rig.fresh(submit)},
	}
	for _, shape := range []struct{ name, perCall string }{{"a million queued", "1000"}, {"a million queued one by one", "1"}} {
		long := rig.long(shape.perCall)
		rows = append(rows,
			row{work: shape.name + ": one `submit`", unit: "ms", lowerIsBetter: true, bound: 15, ours: long(submit)},
			row{work: shape.name + ": `status`", unit: "ms", lowerIsBetter: true, bound: 100, ours: long(func(d *served) (float64, error) {
				return d.milliseconds(`queue +1000\d\d\d queued`, "status")
			})},
			row{work: shape.name + ": restart", unit: "s", lowerIsBetter: true, bound: 2, ours: long((*served).restart)},
			row{work: shape.name + ": the boss's peak memory", unit: "MB", lowerIsBetter: true, bound: 200, ours: long((*served).peak)})
	}
	return rows, nil
}

type daemonRig struct {
	*bench
	program, client string
}

// A served is a running `bossworker serve`.
type served struct {
	daemonRig
	state, socket string
	flags         []string // that say where the queue is
	cmd           *exec.Cmd
	peakBefore    float64 // of earlier bosses on this state
}

func (r daemonRig) serve() (*served, error) {
	state, err := os.MkdirTemp(r.dir, "state")
	if err != nil {
		return nil, err
	}
	d := &served{daemonRig: r, state: state, flags: []string{"--state", state}, socket: filepath.Join(state, "socket")}
	return d, d.start()
}

// fresh measures on a new daemon each time.
func (r daemonRig) fresh(fn func(*served) (float64, error)) measure {
	return func() (float64, error) {
		d, err := r.serve()
		if err != nil {
			return 0, err
		}
		defer func() { _ = os.RemoveAll(d.state) }()
		defer d.kill()
		return fn(d)
	}
}

// long makes measures that share one daemon with a million jobs queued.
func (r daemonRig) long(perCall string) func(func(*served) (float64, error)) measure {
	filled := sync.OnceValues(func() (*served, error) {
		d, err := r.serve()
		if err == nil {
			r.later(d.kill)
			_, err = printed(r.client, d.socket, "1000000", perCall, "64", "leave")()
		}
		return d, err
	})
	return func(fn func(*served) (float64, error)) measure {
		return func() (float64, error) {
			d, err := filled()
			if err != nil {
				return 0, err
			}
			return fn(d)
		}
	}
}

func (d *served) command(name string, args ...string) *exec.Cmd {
	return exec.Command(d.program, append([]string{name, "--socket", d.socket}, args...)...)
}

func (d *served) start() error {
	d.cmd = d.command("serve", append([]string{"--worker", d.client}, d.flags...)...)
	stderr, err := d.cmd.StderrPipe()
	if err = errors.Join(err, d.cmd.Start()); err != nil {
		return err
	}
	log := bufio.NewReader(stderr)
	if line, _ := log.ReadString('\n'); !strings.Contains(line, "msg=listening") {
		d.kill()
		return fmt.Errorf("the daemon did not start: %s", line)
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return nil
}

func (d *served) kill() {
	_ = d.cmd.Process.Signal(syscall.SIGKILL)
	_ = d.cmd.Wait()
}

// restart times from a kill to the next daemon's first answer.
func (d *served) restart() (_ float64, err error) {
	if d.peakBefore, err = d.peak(); err != nil {
		return 0, err
	}
	start := time.Now()
	d.kill()
	if err = d.start(); err == nil {
		_, err = output(d.command("status"))
	}
	return time.Since(start).Seconds(), err
}

// peak returns the most resident memory that any boss on this state has had.
func (d *served) peak() (float64, error) {
	status, err := output(d.command("status"))
	var pid, kib int
	if err == nil {
		_, err = fmt.Sscanf(status, "boss pid %d", &pid)
	}
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err == nil {
		_, rest, _ := strings.Cut(string(text), "VmHWM:")
		_, err = fmt.Sscan(rest, &kib)
	}
	return max(d.peakBefore, float64(kib)*1024/1e6), err
}

// milliseconds returns the median time of a client command, start-up included.
func (d *served) milliseconds(want, name string, args ...string) (float64, error) {
	times := make([]float64, 21)
	for i := range times {
		start := time.Now()
		out, err := output(d.command(name, args...))
		times[i] = time.Since(start).Seconds() * 1000
		if err != nil || !regexp.MustCompile(want).MatchString(out) {
			return 0, errors.Join(fmt.Errorf("%s printed %q", name, out), err)
		}
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

func (d *served) pipe() (float64, error) {
	const jobs = 300_000
	var in, want []byte
	for n := range int64(jobs) {
		in, want = append(strconv.AppendInt(in, n, 10), '\n'), append(strconv.AppendInt(want, n*n, 10), '\n')
	}
	cmd := d.command("submit", "--task", "square", "--wait")
	cmd.Stdin = strings.NewReader(string(in))
	start := time.Now()
	out, err := output(cmd)
	if err == nil && out+"\n" != string(want) {
		err = errors.New("the results are wrong")
	}
	return jobs / time.Since(start).Seconds(), err
}
