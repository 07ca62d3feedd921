package cli

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/bossworker/bossworker/test/fleet"
)

// jitter is how much later than its start a server may see a request.
const jitter = 400 * time.Millisecond

func testRates(t *testing.T, f *fleet.Fleet) {
	pings := must(fleet.WatchPings())
	hosts := healthy
	const rate = 12
	for step, seen := range map[string]func() ([]fleet.Event, error){
		"dns":  func() ([]fleet.Event, error) { return f.DNS.Await("query[A] web", len(hosts)) },
		"ping": func() ([]fleet.Event, error) { return pings.Await("", len(hosts)) },
		"ssh":  func() ([]fleet.Event, error) { return f.SSH.Await("Connection from", len(hosts)) },
	} {
		// A busy machine can hold requests up and then deliver them together. It would
		// not do so every time, as a broken limit would.
		var burst string
		for range 3 {
			for _, log := range []*fleet.Log{f.DNS, pings, f.SSH} {
				log.Clear()
			}
			start := time.Now()
			runAudit(t, 0, fleet.Inventory(hosts), "--steps", step, "--rate", fmt.Sprint(step, "=", rate))
			events := must(seen())
			for j, e := range events {
				if took := e.At.Sub(start); took < time.Duration(j)*time.Second/rate {
					t.Errorf("%s: %d requests within %v of the start", step, j+1, took)
				}
			}
			burst = burstIn(events, rate)
			if burst == "" {
				break
			}
		}
		if burst != "" {
			t.Errorf("%s: %s", step, burst)
		}
	}
}

// burstIn describes events that came faster than rate and jitter allow, if any did.
func burstIn(events []fleet.Event, rate int) string {
	for j, later := range events {
		for i, earlier := range events[:j] {
			if took := later.At.Sub(earlier.At); took+jitter < time.Duration(j-i)*time.Second/time.Duration(rate) {
				return fmt.Sprintf("%d requests within %v", j-i+1, took)
			}
		}
	}
	return ""
}

// peak is the most events of one kind that were ever not yet matched by one of the other.
func peak(events []fleet.Event, begins, ends func(string) bool) (most int) {
	now := 0
	for _, e := range events {
		if begins(e.Text) {
			now++
		} else if ends(e.Text) {
			now--
		}
		most = max(most, now)
	}
	return most
}

func has(part string) func(string) bool {
	return func(s string) bool { return strings.Contains(s, part) }
}

func testConcurrency(t *testing.T, f *fleet.Fleet) {
	// Each host waits for the limit to be reached, so a limit that is too low shows too.
	hosts := healthy[:6]
	leaveWith := func(atOnce int) string {
		dir := t.TempDir()
		return fmt.Sprintf(`leave=touch %s/$(hostname); until [ $(ls %[1]s | wc -l) -ge %d ]; do sleep 0.02; done; echo leaving >$FLEET_LOG`, dir, atOnce)
	}
	runAudit(t, 0, fleet.Inventory(hosts), "--concurrency", "ssh=3", "--rate", "0", "--check", leaveWith(3))
	must(f.SSH.Await("leaving", len(hosts)))
	if most := peak(f.SSH.Events(""), has("Connection from"), has("leaving")); most != 3 {
		t.Errorf("--concurrency ssh=3: sshd had %d at once", most)
	}

	// -j counts a host from its DNS query to its last check.
	server := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = server.Close() })
	var (
		mu                  sync.Mutex
		asking, mostAsking  int
		asked, mostUnderWay int
	)
	go dns.ActivateAndServe(nil, server, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { //nolint:errcheck // ends with the socket
		mu.Lock()
		asking, asked = asking+1, asked+1
		mostAsking = max(mostAsking, asking)
		mu.Unlock()
		time.Sleep(30 * time.Millisecond) // a slow server, so that queries overlap
		reply := must(dns.Exchange(query, "127.0.0.1:53"))
		mu.Lock()
		asking--
		mostUnderWay = max(mostUnderWay, asked-len(f.SSH.Events("leaving")))
		mu.Unlock()
		_ = w.WriteMsg(reply)
	}))
	f.SSH.Clear()
	runAudit(t, 0, fleet.Inventory(hosts), "-j", "4", "--concurrency", "dns=2", "--rate", "0",
		"--dns-server", server.LocalAddr().String(), "--check", leaveWith(4))
	mu.Lock()
	defer mu.Unlock()
	if mostAsking > 2 || mostUnderWay != 4 {
		t.Errorf("-j 4 --concurrency dns=2: %d queries and %d hosts at once", mostAsking, mostUnderWay)
	}

	// Of three hosts that never answer, the third must wait for a timeout.
	patiently(t, 300*time.Millisecond, func(timeout time.Duration) bool {
		pings, start := must(fleet.WatchPings()), time.Now()
		runAudit(t, 1, "127.9.1.1 a\n127.9.1.2 b\n127.9.1.3 c\n", "--steps", "ping", "--concurrency", "ping=2", "--timeout", timeout.String())
		seen := pings.Events("")
		if len(seen) >= 3 && seen[2].At.Sub(start) < min(timeout, time.Second) { // after which the first two ask again
			t.Errorf("--concurrency ping=2: a third request came after %v", seen[2].At.Sub(start))
		}
		return len(seen) >= 3
	})
}

func testJumpHostLimit(t *testing.T, f *fleet.Fleet) {
	// Half name the jump host in the inventory, and half in the configuration, by another name.
	inventory, config := "name,ip,jump\n", "Host alias\n HostName "+fleet.Gate+"\n"
	for i, h := range healthy {
		inventory += h.Name + "," + h.Address
		if i%2 == 0 {
			inventory += "," + fleet.Gate
		} else {
			config += "Host " + h.Name + "\n ProxyJump alias\n"
		}
		inventory += "\n"
	}
	runAudit(t, 0, inventory, "--steps", "ssh", "--rate", "0", "--concurrency", "0", "--ssh-config", saved(t, config))
	const atGate = " on " + fleet.GateAddress + " port"
	if logins := must(f.SSH.Await(atGate, len(healthy))); len(logins) != len(healthy) {
		t.Errorf("%d logins at the jump host, for %d hosts", len(logins), len(healthy))
	}
	// A handshake is over when the host behind the jump host starts a session.
	if most := peak(f.SSH.Events(""), has(atGate), has("Starting session")); most > 8 || most < 2 {
		t.Errorf("%d handshakes at once through the jump host", most)
	}
}

// testFailFast checks what stops, and what is told. How fast is for scripts/bench to say.
func testFailFast(t *testing.T, f *fleet.Fleet) {
	box, mailFlags := mailbox(t)
	// Without --fail-fast the first two would never end, and so would keep the rest waiting.
	hosts := append(specialHosts("mute", "hung", "impostor"), healthy...)
	stdout, stderr := runAudit(t, 1, fleet.Inventory(hosts), append(mailFlags, "--fail-fast", "-j", "3", "--timeout", "0", "--json")...)
	lines := hostLines(stdout)
	if len(lines) != len(hosts) || lines[0].FailedStep != "hostname" {
		t.Fatalf("want the cause first, and a line for every host:\n%s", stdout)
	}
	for _, line := range lines[1:] {
		if line.Status != "cancelled" && line.Status != "skipped" || line.FailedStep != "" {
			t.Errorf("got %+v", line)
		}
		for _, step := range line.Steps[1:] {
			if step.Status == "ok" && (step.Name != "ping" || line.Host != "hung."+fleet.Domain) {
				t.Errorf("%s never passed %s", line.Host, step.Name)
			}
		}
	}
	wantIn(t, stderr, "--fail-fast, after impostor")
	if late := f.DNS.Events("query[A] web"); len(late) > 0 {
		t.Errorf("after the failure: %v", late)
	}
	if mails := box.Log.Events(""); len(mails) != 1 {
		t.Errorf("got %d mails", len(mails))
	} else {
		wantIn(t, mails[0].Text, "1 of 15 hosts failed, 14 not checked", "web[0001-0012].fleet.test")
	}
}
