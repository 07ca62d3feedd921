package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

func init() { suites["cluster"] = cluster }

// cluster races bosses on NATS against asynq on Redis, at like durability, and
// measures how they scale. Each server is a process of its own on loopback.
func cluster(b *bench) (rows []row, err error) {
	var programs [4]string
	for i, dir := range []string{"cmd/bossworker", "scripts/benchmarks/queue", "scripts/benchmarks/asynq", "scripts/benchmarks/nats"} {
		programs[i], err = b.build(dir)
		if err != nil {
			return nil, err
		}
	}
	if err := errors.Join(os.Setenv("NATS_USER", "boss"), os.Setenv("NATS_PASSWORD", "bench")); err != nil {
		return nil, err
	}
	rig := daemonRig{b, programs[0], programs[1]}
	for _, durability := range []struct {
		name, nats, redis, redisJobs string
		must                         float64
	}{{"no sync", "2m", "everysec", "20000", 2}, {"each write synced", "always", "always", "10000", 0}} {
		asynq := []peer{{name: "asynq", measure: printed(programs[2], durability.redisJobs, durability.redis)}}
		lone := &natsRig{daemons: rig, nats: programs[3], servers: 1, sync: durability.nats}
		three := &natsRig{daemons: rig, nats: programs[3], servers: 3, sync: durability.nats}
		rows = append(rows,
			row{work: durability.name + ": tiny jobs, to the stored result; 1,000 a call", unit: "/s", ours: lone.tiny("200000", "1000", "1"), peers: asynq, must: durability.must},
			row{work: durability.name + ": the same, one a call from 64 goroutines", unit: "/s", ours: lone.tiny("30000", "1", "64"), peers: asynq, must: durability.must},
			row{work: durability.name + ": 1,000 a call, on three servers", unit: "/s", ours: three.tiny("200000", "1000", "1")},
			row{work: durability.name + ": one a call from 64 goroutines, on three servers", unit: "/s", ours: three.tiny("30000", "1", "64")},
			row{work: durability.name + ": 100 ms jobs on four bosses and three servers, of four times one boss", unit: "%", ours: three.scaling, bound: 90, rounds: 3},
			row{work: durability.name + ": one `submit --wait`, on three servers", unit: "ms", lowerIsBetter: true, ours: func() (float64, error) {
				return three.with(bosses{count: 1, workers: "2", ownWorkers: true}, func(d *served) (float64, error) { return d.milliseconds(`^ok$`, "submit", "--wait", "echo", "ok") })
			}})
		waiting := three.waitingRows()
		if durability.nats != "always" { // what waiting costs a boss does not depend on the disks
			waiting = append(waiting, waitingCostRows("scheduled", three.fresh)...)
			waiting = append(waiting, waitingCostRows("backed-off", three.fresh)...)
		}
		for _, r := range waiting {
			r.work = durability.name + ": " + r.work + ", on three servers"
			rows = append(rows, r)
		}
	}
	return rows, nil
}

// waitingRows measure controls and dependencies.
func (s *natsRig) waitingRows() []row {
	seconds := func(shape string) measure {
		return s.fresh(func(d *served) (float64, error) { return d.shape(shape, 10_000) })
	}
	return []row{
		{work: "10,000 scattered cancels among 100,000", unit: "s", lowerIsBetter: true, bound: 5, rounds: 1, ours: seconds("cancel")},
		{work: "10,000 scattered retries among 100,000", unit: "s", lowerIsBetter: true, bound: 5, rounds: 1, ours: seconds("retry")},
		{work: "a graph of 100 layers of 100 tiny jobs", unit: "s", lowerIsBetter: true, rounds: 1, ours: seconds("layers")},
	}
}

// fresh measures through one boss, on a new queue each time.
func (s *natsRig) fresh(fn func(*served) (float64, error)) measure {
	return func() (float64, error) { return s.with(bosses{count: 1, workers: "2"}, fn) }
}

// A natsRig has NATS servers, which start when they are first needed.
type natsRig struct {
	daemons    daemonRig
	nats, sync string
	servers    int

	url    string
	queues int
}

func (s *natsRig) start() error {
	dir, err := os.MkdirTemp(s.daemons.dir, "nats")
	if err != nil {
		return err
	}
	addresses := make([]string, 2*s.servers)
	for i := range addresses {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		addresses[i] = l.Addr().String()
		_ = l.Close()
	}
	clients, routes := addresses[:s.servers], addresses[s.servers:]
	for i, address := range clients {
		home := filepath.Join(dir, fmt.Sprint("n", i))
		config := fmt.Sprintf("server_name: n%d\nlisten: %q\nauthorization { user: boss, password: bench }\n"+
			"jetstream { store_dir: %q, max_file_store: 64GB, sync_interval: %q }\n", i, address, home, s.sync)
		if s.servers > 1 {
			config += fmt.Sprintf(`cluster { name: bench, listen: %q, routes: ["nats://%s"] }`, routes[i], strings.Join(routes, `", "nats://`))
		}
		cmd := exec.Command(s.nats, home+".conf")
		cmd.Stderr = os.Stderr
		ready, err := cmd.StdoutPipe()
		if err := errors.Join(err, os.WriteFile(home+".conf", []byte(config), 0o600), cmd.Start()); err != nil {
			return err
		}
		s.daemons.later(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		if _, err := bufio.NewReader(ready).ReadString('\n'); err != nil {
			return err
		}
	}
	s.url = strings.Join(clients, ",")
	return nil
}

// bosses says how many to start, and with what workers.
type bosses struct {
	count      int
	workers    string
	ownWorkers bool
}

// with measures through the last of some bosses, which share a new queue.
func (s *natsRig) with(bosses bosses, fn func(*served) (float64, error)) (float64, error) {
	if s.url == "" {
		if err := s.start(); err != nil {
			return 0, err
		}
	}
	s.queues++
	var d *served
	for i := range bosses.count {
		d = &served{
			daemonRig: s.daemons, socket: filepath.Join(s.daemons.dir, fmt.Sprint("boss", i)), ownWorkers: bosses.ownWorkers,
			flags: []string{"--nats", s.url, "--queue", fmt.Sprint("q", s.queues), "--queue-size", "256M", "-j", bosses.workers},
		}
		if err := d.start(); err != nil {
			return 0, err
		}
		defer d.stop()
	}
	return fn(d)
}

// stop has the boss let go of its socket before the next one wants it.
func (d *served) stop() { _, _ = d.cmd.Process.Signal(os.Interrupt), d.cmd.Wait() }

func (s *natsRig) tiny(jobs, perCall, callers string) measure {
	return s.fresh(func(d *served) (float64, error) { return printed(s.daemons.client, d.socket, jobs, perCall, callers)() })
}

// scaling gives each boss four workers, and each worker three seconds of work.
func (s *natsRig) scaling() (float64, error) {
	rate := func(count int) (float64, error) {
		return s.with(bosses{count: count, workers: "4"}, func(d *served) (float64, error) {
			nap := func(jobs int) (float64, error) {
				cmd := d.command("submit", "--task", "nap", "--wait")
				cmd.Stdin = strings.NewReader(strings.Repeat("100\n", jobs))
				start := time.Now()
				out, err := output(cmd)
				if err == nil && out+"\n" != strings.Repeat("100\n", jobs) {
					err = errors.New("the results are wrong")
				}
				return float64(jobs) / time.Since(start).Seconds(), err
			}
			// A task's first job also creates its consumer.
			if _, err := nap(1); err != nil {
				return 0, err
			}
			return nap(count * 4 * 30)
		})
	}
	one, err := rate(1)
	if err != nil {
		return 0, err
	}
	four, err := rate(4)
	return 100 * four / (4 * one), err
}
