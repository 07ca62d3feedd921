package main

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The graph of commands has layers of this many, each job after two of the layer before.
const graphWidth, graphJobs = 100, 10_000

// dependencyRows are about batches, graphs, times and controls.
func (r daemonRig) dependencyRows(asynq []peer) []row {
	inputs := strings.Repeat("x\n", graphJobs)
	graph, makefile := graphFiles()
	submit := func(stdin string, args ...string) measure {
		return r.freshForCommands(func(d *served) (float64, error) {
			return commandsPerSecond(d.command("submit", append([]string{"--wait"}, args...)...), stdin, ": 10000 ok")
		})
	}
	tool := func(stdin, name string, args ...string) []peer {
		return []peer{{name: name, measure: func() (float64, error) { return commandsPerSecond(exec.Command(name, args...), stdin, "") }}}
	}
	layers := r.fresh(func(d *served) (float64, error) {
		seconds, err := d.shape("layers", graphJobs)
		return graphJobs / seconds, err
	})
	// These take long, so each runs once for both of its rows.
	chainTime, chainPeak := r.timeAndPeak("chain", 100_000)
	fanTime, fanPeak := r.timeAndPeak("fan", 1_000_000)
	afterTime, afterPeak := r.timeAndPeak("after", 1_000_000)
	shortChainTime, _ := r.timeAndPeak("chain", 2000)
	smallFanTime, _ := r.timeAndPeak("fan", 100_000)
	seconds := func(shape string) measure {
		return r.fresh(func(d *served) (float64, error) { return d.shape(shape, 10_000) })
	}
	rows := []row{
		{work: "10,000 durable `/bin/true` in one `submit`, to the last result", unit: "/s", must: 0.7, aim: 1, rounds: 2,
			ours: submit(inputs, "-a", "-", "/bin/true"), peers: tool(inputs, "xargs", "-P2", "-n1", "/bin/true")},
		{work: "a graph of them: 100 layers of 100", unit: "/s", must: 0.5, aim: 0.9, rounds: 2,
			ours: submit(graph, "--graph", "-"), peers: tool(makefile, "make", "-j2", "-srf", "-")},
		{work: "the 10,000 commands with `--idempotent`", unit: "/s", rounds: 1,
			ours: submit(inputs, "--idempotent", "-a", "-", "/bin/true"), peers: tool(inputs, "xargs", "-P2", "-n1", "/bin/true")},
		{work: "the same graph of tiny Go tasks, against independent jobs", unit: "/s", must: 3, aim: 10, rounds: 3, ours: layers, peers: asynq},
		{work: "a chain of 2,000", unit: "s", lowerIsBetter: true, rounds: 1, ours: shortChainTime},
		{work: "the first 2,000 of a chain of 100,000", unit: "s", lowerIsBetter: true, rounds: 1, ours: chainTime},
		{work: "the boss's peak memory in that chain", unit: "MB", lowerIsBetter: true, bound: 300, rounds: 1, ours: chainPeak},
		{work: "100,000 jobs after one, in a graph", unit: "s", lowerIsBetter: true, rounds: 1, ours: smallFanTime},
		{work: "a million jobs after one, in a graph", unit: "s", lowerIsBetter: true, rounds: 1, ours: fanTime},
		{work: "the boss's peak memory with that million after one", unit: "MB", lowerIsBetter: true, bound: 300, rounds: 1, ours: fanPeak},
		{work: "a million jobs after one, by `Filing.After`", unit: "s", lowerIsBetter: true, rounds: 1, ours: afterTime},
		{work: "the boss's peak memory with this million after one", unit: "MB", lowerIsBetter: true, bound: 300, rounds: 1, ours: afterPeak},
		{work: "10,000 scattered cancels among 100,000", unit: "s", lowerIsBetter: true, bound: 1, ours: seconds("cancel")},
		{work: "10,000 scattered retries among 100,000", unit: "s", lowerIsBetter: true, bound: 1, ours: seconds("retry")},
	}
	return slices.Concat(rows, waitingCostRows("scheduled", r.fresh), waitingCostRows("backed-off", r.fresh))
}

// waitingCostRows measure what a million jobs of a shape cost while they wait for their time.
// Fresh measures on a new queue.
func waitingCostRows(shape string, fresh func(func(*served) (float64, error)) measure) []row {
	const jobs = 1_000_000
	// To fill the queue takes long, so one run gives all three figures.
	var idleCPU, readyDelay float64
	peak := sync.OnceValues(fresh(func(d *served) (_ float64, err error) {
		if _, err := d.shape(shape, jobs); err != nil {
			return 0, err
		}
		var cpuErr error
		idleCPU, cpuErr = d.idleCPU()
		readyDelay, err = readyJob(d)
		if err := errors.Join(cpuErr, err); err != nil {
			return 0, err
		}
		return d.peak()
	}))
	from := func(measured *float64) measure {
		return func() (float64, error) {
			_, err := peak()
			return *measured, err
		}
	}
	waiting := figure(jobs) + " " + shape + ": "
	return []row{
		{work: waiting + "the boss's peak memory", unit: "MB", lowerIsBetter: true, bound: 200, rounds: 1, ours: peak},
		{work: waiting + "the boss's CPU while they wait", unit: "%", lowerIsBetter: true, bound: 1, rounds: 1, ours: from(&idleCPU)},
		{work: waiting + "a ready job, through `submit --wait`", unit: "ms", lowerIsBetter: true, rounds: 1, ours: from(&readyDelay),
			peers: []peer{{name: "on an empty queue", measure: fresh(readyJob), reference: true}}},
	}
}

// timeAndPeak runs a shape once, for its time and for the boss's peak memory.
func (r daemonRig) timeAndPeak(shape string, jobs int) (duration, peak measure) {
	var seconds float64
	peak = sync.OnceValues(r.fresh(func(d *served) (_ float64, err error) {
		seconds, err = d.shape(shape, jobs)
		if err != nil {
			return 0, err
		}
		return d.peak()
	}))
	duration = func() (float64, error) {
		_, err := peak()
		return seconds, err
	}
	return duration, peak
}

var readyJob = timeOf(`^9$`, "submit", "--wait", "--task", "square")

// shape returns the seconds that one of the client program's shapes takes.
func (d *served) shape(name string, jobs int) (float64, error) {
	return printed(d.client, d.socket, name, strconv.Itoa(jobs))()
}

// graphFiles returns one graph of /bin/true, for `submit --graph` and for make.
func graphFiles() (graph, makefile string) {
	var lines, rules strings.Builder
	names := make([]string, graphJobs)
	for n := range names {
		names[n] = fmt.Sprint("j", n)
		var after []string
		if before := n - n%graphWidth - graphWidth; before >= 0 {
			after = []string{names[before+n%graphWidth], names[before+(n+1)%graphWidth]}
		}
		fmt.Fprintf(&lines, `{"name": %q, "command": ["/bin/true"], "after": %s}`+"\n", names[n], strings.ReplaceAll(fmt.Sprintf("%q", after), " ", ", "))
		fmt.Fprintf(&rules, "%s: %s\n\t/bin/true\n", names[n], strings.Join(after, " "))
	}
	all := strings.Join(names, " ")
	return lines.String(), fmt.Sprintf("all: %s\n.PHONY: all %[1]s\n%s", all, &rules)
}

// commandsPerSecond times a program that runs graphJobs commands, and must print want.
func commandsPerSecond(cmd *exec.Cmd, stdin, want string) (float64, error) {
	cmd.Stdin = strings.NewReader(stdin)
	start := time.Now()
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), want) {
		return 0, errors.Join(fmt.Errorf("%s printed %q", cmd, out), err)
	}
	return graphJobs / time.Since(start).Seconds(), nil
}

// slowestControl returns the longest of the median times of some commands on a long queue.
func (d *served) slowestControl() (slowest float64, err error) {
	for _, pair := range [][2][]string{
		{{"pause"}, {"resume"}},
		{{"pause", "500000"}, {"resume", "500000"}},
		{{"resize", "1"}, {"resize", "2"}},
		{{"priority", "-1", "700000"}, {"priority", "0", "700000"}},
		{{"status", "--status", "failed"}, {"status", "--status", "queued"}},
		{{"status", "--status", "running"}, {"status", "--status", "blocked"}},
	} {
		var times [2][]float64
		for i := range 2 * 5 { // by turns, so that each has something to change
			args := pair[i%2]
			start := time.Now()
			if _, err := output(d.command(args[0], args[1:]...)); err != nil {
				return 0, err
			}
			times[i%2] = append(times[i%2], time.Since(start).Seconds()*1000)
		}
		for _, some := range times {
			slices.Sort(some)
			slowest = max(slowest, some[len(some)/2])
		}
	}
	return slowest, nil
}

// idleCPU returns the share of one CPU that the boss takes over three seconds.
func (d *served) idleCPU() (float64, error) {
	const period, ticksPerSecond = 3 * time.Second, 100
	ticks := func() (float64, error) {
		stat, err := d.procFile("stat")
		if err != nil {
			return 0, err
		}
		var user, system float64
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')'):])
		_, err = fmt.Sscan(fields[12]+" "+fields[13], &user, &system)
		return user + system, err
	}
	time.Sleep(time.Second) // for the collection after the submissions
	before, err := ticks()
	if err != nil {
		return 0, err
	}
	time.Sleep(period)
	after, err := ticks()
	return 100 * (after - before) / ticksPerSecond / period.Seconds(), err
}
