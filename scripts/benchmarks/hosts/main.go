// Command hosts starts a fleet, has one contender visit it, and checks the
// answers. It prints the seconds taken, and the megabytes that bossworker used.
//
//	hosts WORK COUNT BOSSWORKER SCRATCH
//
// It must be started by fleet.Isolated.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/bossworker/bossworker/test/fleet"
)

// atOnce is the number of hosts that every contender works on at a time.
const atOnce = "64"

type trial struct {
	*fleet.Fleet
	hosts      []fleet.Host
	bossworker string
	megabytes  float64
}

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
}

func run(work, count, bossworker, scratch string) error {
	n, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(scratch, "")
	if err != nil {
		return err
	}
	t := &trial{hosts: fleet.Healthy(n), bossworker: bossworker}
	if strings.HasPrefix(work, "fail-fast") {
		t.hosts[n/2].Login = "export FAULTY=1"
	}
	if t.Fleet, err = fleet.Start(dir, t.hosts); err != nil {
		return err
	}
	if err := errors.Join(os.Chdir(dir), os.Setenv("HOME", dir), save("hosts.csv", fleet.Inventory(t.hosts))); err != nil {
		return err
	}
	took, err := map[string]func() (time.Duration, error){
		"audit": t.audit, "clush": t.clush, "ansible": t.ansible,
		"fail-fast":           func() (time.Duration, error) { return t.failFast() },
		"fail-fast-unlimited": func() (time.Duration, error) { return t.failFast("--rate=0", "--concurrency=0") },
	}[work]()
	fmt.Println(took.Seconds(), t.megabytes)
	return err
}

func save(name, text string) error { return os.WriteFile(name, []byte(text), 0o600) }

// timed runs a command, whose output must have the given text so many times.
func timed(cmd *exec.Cmd, want string, times int) (time.Duration, error) {
	start := time.Now()
	out, err := cmd.CombinedOutput()
	took := time.Since(start)
	if err != nil || strings.Count(string(out), want) != times {
		return 0, fmt.Errorf("%s: want %q %d times, got %w:\n%.2000s", cmd.Path, want, times, err, out)
	}
	return took, nil
}

func (t *trial) audit() (time.Duration, error) {
	stop := make(chan struct{})
	megabytes := make(chan float64)
	go func() { megabytes <- peakMemory(t.bossworker, stop) }()
	took, err := timed(exec.Command(t.bossworker, "audit", "hosts.csv", "-j", atOnce, "--rate", "0", "--concurrency", "0"),
		fmt.Sprintf("ok (%d hosts)", len(t.hosts)), 1)
	close(stop)
	t.megabytes = <-megabytes
	return took, err
}

// failFast starts its clock on the failing host.
func (t *trial) failFast(flags ...string) (time.Duration, error) {
	box, err := fleet.NewMailbox("127.0.0.1")
	if err != nil {
		return 0, err
	}
	defer box.Close()
	cmd := exec.Command(t.bossworker, "audit", "hosts.csv", "--fail-fast", "--mail-to", "ops@"+fleet.Domain, "--smtp", box.Address,
		"--check", `sound=[ -z "$FAULTY" ] || { echo failing >$FLEET_LOG; exit 1; }`)
	cmd.Args = append(cmd.Args, flags...)
	out, _ := cmd.CombinedOutput()
	end := time.Now()
	failures, mails := t.SSH.Events("failing"), box.Log.Events("")
	if cmd.ProcessState.ExitCode() != 1 || len(failures) != 1 || len(mails) != 1 || !strings.Contains(mails[0].Text, "not checked") {
		return 0, fmt.Errorf("%v, after %d failures and %d mails:\n%s", cmd.ProcessState, len(failures), len(mails), out)
	}
	return end.Sub(failures[0].At), nil
}

func (t *trial) clush() (time.Duration, error) {
	nodes := fmt.Sprintf("web[0001-%04d].%s", len(t.hosts), fleet.Domain)
	return timed(exec.Command("clush", "-S", "-f", atOnce, "-w", nodes, "hostname"), fleet.Domain+": web", len(t.hosts))
}

func (t *trial) ansible() (time.Duration, error) {
	const playbook = `
- hosts: all
  gather_facts: false
  tasks:
    - raw: hostname
    - raw: getent ahostsv4 {{ inventory_hostname }}
    - raw: cat /etc/hosts
`
	if err := errors.Join(save("play.yml", playbook), save("hosts.ini", fmt.Sprintf("web[0001:%04d].%s\n", len(t.hosts), fleet.Domain))); err != nil {
		return 0, err
	}
	cmd := exec.Command("ansible-playbook", "-f", atOnce, "-i", "hosts.ini", "play.yml")
	cmd.Env = append(cmd.Environ(), "LC_ALL=C.UTF-8") // it refuses to start in any other encoding
	return timed(cmd, ": ok=3 ", len(t.hosts))
}

// peakMemory adds up the peak resident memory of the processes that run a
// program, until stop closes. It counts only those that it sees twice: one that
// is about to become ssh shares its parent's memory.
func peakMemory(program string, stop <-chan struct{}) (megabytes float64) {
	peaks, seen := map[string]float64{}, map[string]bool{}
	for {
		select {
		case <-stop:
			for _, kilobytes := range peaks {
				megabytes += kilobytes * 1024 / 1e6
			}
			return megabytes
		case <-time.After(500 * time.Millisecond):
		}
		processes, _ := filepath.Glob("/proc/[0-9]*")
		seenNow := map[string]bool{}
		for _, process := range processes {
			if exe, _ := os.Readlink(process + "/exe"); exe != program {
				continue
			}
			status, _ := os.ReadFile(process + "/status")
			_, peak, _ := strings.Cut(string(status), "VmHWM:")
			var kilobytes float64
			if _, err := fmt.Sscan(peak, &kilobytes); err == nil && seen[process] {
				peaks[process] = max(peaks[process], kilobytes)
			}
			seenNow[process] = true
		}
		seen = seenNow
	}
}
