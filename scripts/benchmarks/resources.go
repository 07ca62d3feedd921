package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

func init() { suites["resources"] = resources }

const (
	megabyte     = 1_000_000
	memoryBudget = 2000  // megabytes
	hogKeeps     = "300" // milliseconds
)

// resources measures the memory budget, declared needs, and limits for each key. The
// jobs are real processes, and their memory is watched from outside.
func resources(b *bench) ([]row, error) {
	var programs [3]string
	for i, dir := range []string{"cmd/bossworker", "scripts/benchmarks/hog", "scripts/benchmarks/keys"} {
		var err error
		programs[i], err = b.build(dir)
		if err != nil {
			return nil, err
		}
	}
	h, keys := hogs{program: programs[0], hog: programs[1], starts: filepath.Join(b.dir, "starts")}, programs[2]
	mixed, alike := hogSizes(20, 600), hogSizes(300, 360)
	undeclared, undeclaredAlike := &watched{run: h.budgeted(mixed)}, &watched{run: h.budgeted(alike)}
	memfree, memsuspend := &watched{run: h.parallel(mixed, "--memfree", 1)}, &watched{run: h.parallel(mixed, "--memsuspend", 2)}
	declared := func(sizes []string) peer {
		return peer{name: "declared sizes", measure: (&watched{run: h.budgeted(sizes, "--memory", "{}000000")}).seconds}
	}
	return []row{
		{work: "80 undeclared jobs of 20 to 600 MB under 2 GB: time", unit: "s", lowerIsBetter: true, must: 1 / 2.5, aim: 1 / 1.3, ours: undeclared.seconds, peers: []peer{declared(mixed)}},
		{work: "80 undeclared jobs of 20 to 600 MB under 2 GB: peak", unit: "MB", lowerIsBetter: true, bound: memoryBudget * 1.05, rounds: 1, ours: undeclared.peak},
		{work: "80 undeclared jobs of 300 to 360 MB: time", unit: "s", lowerIsBetter: true, must: 1 / 1.2, aim: 1 / 1.1, ours: undeclaredAlike.seconds, peers: []peer{declared(alike)}},
		{work: "80 undeclared jobs of 300 to 360 MB: peak", unit: "MB", lowerIsBetter: true, bound: memoryBudget * 1.05, rounds: 1, ours: undeclaredAlike.peak},
		{work: "beside GNU parallel, 20 to 600 MB: time", unit: "s", lowerIsBetter: true, rounds: 1, ours: undeclared.seconds, peers: []peer{
			{name: "--memfree", measure: memfree.seconds, reference: true}, {name: "--memsuspend", measure: memsuspend.seconds, reference: true},
		}},
		{work: "beside GNU parallel, 20 to 600 MB: peak", unit: "MB", lowerIsBetter: true, rounds: 1, ours: undeclared.peak, peers: []peer{
			{name: "--memfree", measure: memfree.peak}, {name: "--memsuspend", measure: memsuspend.peak},
		}},
		{work: "300 jobs that declare 1 to 8 of 16 CPUs and up to 400 MB of 1 GB: time, over the best packing's bound", unit: "×", lowerIsBetter: true, bound: 1.15, ours: h.packing},
		{work: "tiny jobs over 100,000 keys, with a limit of 2 each", unit: "/s", bound: 200_000, ours: printed(keys, "rate")},
		{work: "the boss's peak memory over 1 million of them", unit: "MB", lowerIsBetter: true, rounds: 1, ours: printed(keys, "memory", "1000000")},
		{work: "the boss's peak memory over 10 million of them", unit: "MB", lowerIsBetter: true, rounds: 1, ours: printed(keys, "memory", "10000000")},
		{work: "shared tiny jobs behind 10,000 whose key is at its limit", unit: "/s", ours: printed(keys, "beside", "10000"), peers: []peer{
			{name: "behind none", measure: printed(keys, "beside", "2")},
		}},
	}, nil
}

func hogSizes(least, most int) (sizes []string) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 80 {
		sizes = append(sizes, strconv.Itoa(least+random.IntN(most-least+1)))
	}
	return sizes
}

// hogs builds command lines whose jobs take memory.
type hogs struct{ program, hog, starts string }

// A memoryRun does some work once. It returns its time and its peak in megabytes.
type memoryRun func() (seconds, peak float64, err error)

func (h hogs) budgeted(sizes []string, flags ...string) memoryRun {
	args := append([]string{"run", "-q", "-j32", "--memory-budget", strconv.Itoa(memoryBudget * megabyte)}, flags...)
	return h.checked(len(sizes), h.program, append(append(args, h.hog, "{}", hogKeeps, h.starts, ":::"), sizes...))
}

// parallel sets one of GNU parallel's limits, which are in free memory, so that it acts
// when the jobs hold the budget. It acts at the given multiple of its limit.
func (h hogs) parallel(sizes []string, flag string, multiple int) memoryRun {
	return func() (float64, float64, error) {
		limit := (kibField("/proc/meminfo", "MemAvailable")*1024 - memoryBudget*megabyte) / multiple
		args := append([]string{"-j32", flag, strconv.Itoa(limit), h.hog, "{}", hogKeeps, h.starts, ":::"}, sizes...)
		return watch(exec.Command("parallel", args...))
	}
}

// checked also requires that each job started exactly once.
func (h hogs) checked(jobs int, program string, args []string) memoryRun {
	return func() (float64, float64, error) {
		_ = os.Remove(h.starts) // there is none at first
		seconds, peak, err := watch(exec.Command(program, args...))
		if starts, _ := os.ReadFile(h.starts); err == nil && len(starts) != jobs {
			err = fmt.Errorf("%d jobs started %d times", jobs, len(starts))
		}
		return seconds, peak, err
	}
}

// packing runs jobs that only wait, so that the machine's own CPUs do not matter. No
// schedule is shorter than the time for which they hold all the CPUs, or all the memory.
func (h hogs) packing() (float64, error) {
	const cpus, memory = 16, 1000
	random := rand.New(rand.NewPCG(3, 4))
	table := "cpus,memory,seconds\n"
	var cpuSeconds, memorySeconds float64
	for range 300 {
		c, m, s := 1<<random.IntN(4), 10+random.IntN(391), float64(50+random.IntN(200))/1000
		table += fmt.Sprintf("%d,%d,%g\n", c, m*megabyte, s)
		cpuSeconds += float64(c) * s
		memorySeconds += float64(m) * s
	}
	cmd := exec.Command(h.program, "run", "-q", "--csv", "-j", strconv.Itoa(cpus), "--memory-budget", strconv.Itoa(memory*megabyte),
		"--cpus", "{cpus}", "--memory", "{memory}", "sleep", "{seconds}")
	cmd.Stdin = strings.NewReader(table)
	began := time.Now()
	_, err := output(cmd)
	return time.Since(began).Seconds() / max(cpuSeconds/cpus, memorySeconds/memory), err
}

// watched lets a row of times and a row of peaks share their runs.
type watched struct {
	run     memoryRun
	highest float64
}

func (w *watched) seconds() (float64, error) {
	seconds, peak, err := w.run()
	w.highest = max(w.highest, peak)
	return seconds, err
}

// peak returns the highest of all the runs so far.
func (w *watched) peak() (float64, error) {
	var err error
	if w.highest == 0 {
		_, err = w.seconds()
	}
	return w.highest, err
}

// watch runs a command, and adds up the anonymous memory of all its descendants every 5 ms.
func watch(cmd *exec.Cmd) (seconds, peak float64, err error) {
	cmd.Stderr = os.Stderr
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return 0, 0, err
	}
	done := make(chan error, 1)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case err := <-done:
			return time.Since(began).Seconds(), peak, err
		case <-time.After(5 * time.Millisecond):
			peak = max(peak, float64(treeKiB(cmd.Process.Pid))*1024/megabyte)
		}
	}
}

func treeKiB(pid int) int {
	kib := kibField(fmt.Sprintf("/proc/%d/status", pid), "RssAnon")
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // it may have just ended
		for child := range bytes.FieldsSeq(children) {
			number, _ := strconv.Atoi(string(child))
			kib += treeKiB(number)
		}
	}
	return kib
}

func kibField(path, name string) (kib int) {
	text, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(text), "\n"+name+":")
	_, _ = fmt.Sscan(rest, &kib) // a process that has ended holds nothing
	return kib
}
