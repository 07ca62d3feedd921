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
	"strings"
	"sync"
	"syscall"
	"time"
)

// A daemonRig has the paths of bossworker, and of the program in scripts/benchmarks/queue.
type daemonRig struct {
	*bench
	program, client string
}

// A served is a running `bossworker serve`.
type served struct {
	daemonRig
	state, socket string
	flags         []string // that say where the queue is
	ownWorkers    bool     // bossworker's, which run commands, in place of the client program
	cmd           *exec.Cmd
	peakBefore    float64 // of earlier bosses on this state
}

func (r daemonRig) serve(ownWorkers bool) (*served, error) {
	state, err := os.MkdirTemp(r.dir, "state")
	if err != nil {
		return nil, err
	}
	d := &served{daemonRig: r, state: state, ownWorkers: ownWorkers, flags: []string{"-j2", "--state", state}, socket: filepath.Join(state, "socket")}
	return d, d.start()
}

// fresh measures on a new daemon each time.
func (r daemonRig) fresh(fn func(*served) (float64, error)) measure { return r.onNew(false, fn) }

// freshForCommands is fresh with bossworker's own workers.
func (r daemonRig) freshForCommands(fn func(*served) (float64, error)) measure {
	return r.onNew(true, fn)
}

func (r daemonRig) onNew(ownWorkers bool, fn func(*served) (float64, error)) measure {
	return func() (float64, error) {
		d, err := r.serve(ownWorkers)
		if err != nil {
			return 0, err
		}
		defer func() { _ = os.RemoveAll(d.state) }()
		defer d.kill()
		return fn(d)
	}
}

// filled makes measures that share one daemon, which the client program fills when it is given args.
func (r daemonRig) filled(args ...string) func(func(*served) (float64, error)) measure {
	filled := sync.OnceValues(func() (*served, error) {
		d, err := r.serve(false)
		if err == nil {
			r.later(d.kill)
			_, err = printed(r.client, append([]string{d.socket}, args...)...)()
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
	d.cmd = d.command("serve", d.flags...)
	if !d.ownWorkers {
		d.cmd.Args = append(d.cmd.Args, "--worker", d.client)
	}
	stderr, err := d.cmd.StderrPipe()
	if err := errors.Join(err, d.cmd.Start()); err != nil {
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
	d.peakBefore, err = d.peak()
	if err != nil {
		return 0, err
	}
	start := time.Now()
	d.kill()
	err = d.start()
	if err == nil {
		_, err = output(d.command("status"))
	}
	return time.Since(start).Seconds(), err
}

// procFile reads one of the boss's files in /proc.
func (d *served) procFile(name string) (string, error) {
	status, err := output(d.command("status", "-n0"))
	var pid int
	if err == nil {
		_, err = fmt.Sscanf(status, "boss pid %d", &pid)
	}
	if err != nil {
		return "", err
	}
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
	return string(text), err
}

// peak returns the most resident memory that any boss on this state has had.
func (d *served) peak() (float64, error) {
	text, err := d.procFile("status")
	var kib int
	if err == nil {
		_, rest, _ := strings.Cut(text, "VmHWM:")
		_, err = fmt.Sscan(rest, &kib)
	}
	return max(d.peakBefore, float64(kib)*1024/1e6), err
}

// milliseconds returns the median time of a client command, start-up included. Its
// stdin is the line "3".
func (d *served) milliseconds(want, name string, args ...string) (float64, error) {
	times := make([]float64, 21)
	for i := range times {
		cmd := d.command(name, args...)
		cmd.Stdin = strings.NewReader("3\n")
		start := time.Now()
		out, err := output(cmd)
		times[i] = time.Since(start).Seconds() * 1000
		if err != nil || !regexp.MustCompile(want).MatchString(out) {
			return 0, errors.Join(fmt.Errorf("%s printed %q", name, out), err)
		}
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
