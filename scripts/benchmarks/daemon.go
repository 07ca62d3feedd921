package main

import (
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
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
		programs[i], err = b.build(dir)
		if err != nil {
			return nil, err
		}
	}
	rig := daemonRig{b, programs[0], programs[1]}
	asynq := []peer{{name: "asynq", measure: printed(programs[2], "10000", "always")}}
	tiny := func(jobs, perCall, callers string) measure {
		return rig.fresh(func(d *served) (float64, error) { return printed(rig.client, d.socket, jobs, perCall, callers)() })
	}
	submit := timeOf(`^\d+$`, "submit", "--task", "square")
	rows := []row{
		{work: "tiny durable jobs, to the stored result; 1,000 a call", unit: "/s", ours: tiny("1000000", "1000", "1"), peers: asynq, must: 10, bound: 50_000},
		{work: "the same, one a call from 64 goroutines", unit: "/s", ours: tiny("200000", "1", "64"), peers: asynq, must: 10, bound: 50_000},
		{work: "the same, through `submit --task --wait`", unit: "/s", ours: rig.fresh((*served).pipe), peers: asynq, must: 10, bound: 50_000},
		{work: "one `submit`", unit: "ms", lowerIsBetter: true, bound: 15, ours: rig.freshForCommands(timeOf(`^\d+$`, "submit", "true"))},
	}
	for _, shape := range []struct{ name, perCall string }{{"a million queued", "1000"}, {"a million queued one by one", "1"}} {
		long := rig.filled("1000000", shape.perCall, "64", "leave")
		rows = append(rows,
			row{work: shape.name + ": one `submit`", unit: "ms", lowerIsBetter: true, bound: 15, ours: long(submit)},
			row{work: shape.name + ": `status`", unit: "ms", lowerIsBetter: true, bound: 100, ours: long(timeOf(`queue +1000\d\d\d queued`, "status"))},
			row{work: shape.name + ": the slowest of `pause`, `resize`, `priority` and a filtered `status`", unit: "ms", lowerIsBetter: true, bound: 100,
				ours: long((*served).slowestControl)},
			row{work: shape.name + ": restart", unit: "s", lowerIsBetter: true, bound: 2, ours: long((*served).restart)},
			row{work: shape.name + ": the boss's peak memory", unit: "MB", lowerIsBetter: true, bound: 200, ours: long((*served).peak)})
	}
	return append(rows, rig.dependencyRows(asynq)...), nil
}

// timeOf measures a client command, which must print what matches want.
func timeOf(want, name string, args ...string) func(*served) (float64, error) {
	return func(d *served) (float64, error) { return d.milliseconds(want, name, args...) }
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
