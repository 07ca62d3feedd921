package main

import (
	"fmt"
	"os/exec"
	"sync"

	"github.com/bossworker/bossworker/test/fleet"
)

func init() { suites["audit"] = audit }

// audit races bossworker audit against clush and Ansible, on a fleet in
// namespaces of its own. The servers share the machine with the contenders.
func audit(b *bench) ([]row, error) {
	if err := fleet.Available(); err != nil {
		return nil, err
	}
	for _, peer := range []string{"clush", "ansible-playbook"} {
		version, err := output(exec.Command("sh", "-c", `v=$("$0" --version) && echo "$v" | head -n 1`, peer))
		if err != nil {
			return nil, fmt.Errorf("install clustershell and ansible-core: %w", err)
		}
		fmt.Printf("Peer: %s\n\n", version)
	}
	bossworker, err := b.build("cmd/bossworker")
	if err != nil {
		return nil, err
	}
	program, err := b.build("scripts/benchmarks/hosts")
	if err != nil {
		return nil, err
	}
	type figures struct{ seconds, megabytes float64 }
	run := func(work, hosts string) (f figures, err error) {
		out, err := output(fleet.Isolated(program, work, hosts, bossworker, b.dir))
		if err == nil {
			_, err = fmt.Sscan(out, &f.seconds, &f.megabytes)
		}
		return f, err
	}
	seconds := func(work string, scale float64) measure {
		return func() (float64, error) {
			f, err := run(work, "200")
			return f.seconds * scale, err
		}
	}
	large := sync.OnceValues(func() (figures, error) { return run("audit", "5000") })
	return []row{
		{
			work: "200 hosts, all steps, against a bare `hostname`", unit: "s", lowerIsBetter: true,
			ours: seconds("audit", 1), peers: []peer{{name: "clush", measure: seconds("clush", 1)}}, must: 1 / 1.2,
		},
		{
			work: "200 hosts, all steps, against three raw commands", unit: "s", lowerIsBetter: true, rounds: 3,
			ours: seconds("audit", 1), peers: []peer{{name: "Ansible", measure: seconds("ansible", 1)}}, must: 3,
		},
		{
			work: "`--fail-fast`, from a failure amid 200 hosts to the exit, with the mail sent", unit: "ms", lowerIsBetter: true,
			ours: seconds("fail-fast", 1000), bound: 100,
		},
		{
			work: "`--fail-fast` with limits lifted, so that ssh and sshd fill every CPU", unit: "ms", lowerIsBetter: true,
			ours: seconds("fail-fast-unlimited", 1000), bound: 100,
		},
		{
			work: "5,000 hosts: time for each", unit: "ms", lowerIsBetter: true, rounds: 1,
			ours: func() (float64, error) {
				f, err := large()
				return f.seconds * 1000 / 5000, err
			},
			peers: []peer{{name: "200 hosts", measure: seconds("audit", 1000.0/200), reference: true}},
		},
		{
			work: "5,000 hosts: peak memory besides ssh", unit: "MB", lowerIsBetter: true, rounds: 1, bound: 300,
			ours: func() (float64, error) {
				f, err := large()
				return f.megabytes, err
			},
		},
	}, nil
}
