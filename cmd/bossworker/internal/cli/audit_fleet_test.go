package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
	"github.com/bossworker/bossworker/test/fleet"
	"github.com/bossworker/bossworker/test/testproc"
)

// planted lists hosts that are faulty, or healthy in an unusual way, and what the audit must say of each.
var planted = []struct {
	fleet.Host
	columns      string // port,user,jump,skip
	step, status string
	says         string
}{
	{Host: fleet.Host{Name: "nodns", Address: "127.2.0.1", InDNS: "none"}, step: "dns", says: "no IPv4 address"},
	{Host: fleet.Host{Name: "moved", Address: "127.2.0.2", InDNS: "127.2.9.9"}, step: "dns", says: "expected 127.2.0.2, found 127.2.9.9"},
	{Host: fleet.Host{Name: "mute", Address: "127.9.0.1"}, step: "ping", status: "timeout", says: "no answer"},
	{Host: fleet.Host{Name: "closed", Address: "127.2.0.3"}, columns: "23", step: "ssh", says: "port 23: Connection refused"},
	{Host: fleet.Host{Name: "locked", Address: "127.2.0.4"}, columns: ",nobody", step: "ssh", says: "Permission denied"},
	{Host: fleet.Host{Name: "rekeyed", Address: "127.2.0.5", Key: "changed"}, step: "ssh", says: "the host key has changed"},
	{Host: fleet.Host{Name: "stranger", Address: "127.2.0.6", Key: "unknown"}, step: "ssh", says: "the host key is not known"},
	{Host: fleet.Host{Name: "hung", Address: "127.2.0.7", Login: "cat >/dev/null; exit"}, step: "ssh", status: "timeout", says: "no answer"},
	{Host: fleet.Host{Name: "nologin", Address: "127.2.0.8", Login: "echo Go away; exit 1"}, step: "ssh", says: "Go away"},
	{Host: fleet.Host{Name: "walled", Address: "127.2.0.9"}, columns: ",,gate.fleet.test:23", step: "ssh", says: "gate.fleet.test port 23"},
	{Host: fleet.Host{Name: "impostor", Address: "127.2.0.10", Hostname: "other"}, step: "hostname", says: "found other"},
	{Host: fleet.Host{Name: "confused", Address: "127.2.0.11", HostsLines: "127.2.9.9 confused.fleet.test"}, step: "getent", says: "found 127.2.9.9"},
	{Host: fleet.Host{Name: "cluttered", Address: "127.2.0.12", HostsLines: "127.2.9.8 db\x1b[2J"}, step: "hosts", says: "+ 127.2.9.8 db"},
	{Host: fleet.Host{Name: "full", Address: "127.2.0.13", Login: "export DISK='echo 99%; exit 255'"}, step: "disk", says: "exited with 255: 99%"},
	{
		Host: fleet.Host{Name: "stuck", Address: "127.2.0.14", Login: "export DISK='sleep 600 | cat >$HOME/stuck'"},
		step: "disk", status: "timeout", says: "no answer",
	},

	{Host: fleet.Host{Name: "plain", Address: "127.3.0.1"}},
	{Host: fleet.Host{Name: "debian", Address: "127.3.0.2", HostsLines: "127.0.1.1 debian.fleet.test debian"}},
	{Host: fleet.Host{Name: "cloud", Address: "127.3.0.8", HostsLines: "127.0.0.1 cloud.fleet.test cloud\n::1 cloud.fleet.test cloud"}},
	{Host: fleet.Host{Name: "loud", Address: "127.3.0.3", Hostname: "LOUD.Fleet.Test", Login: "printf Welcome; echo warning >&2"}},
	{Host: fleet.Host{Name: "allowed", Address: "127.3.0.4", HostsLines: "127.2.9.7 mirror"}},
	{Host: fleet.Host{Name: "otherport", Address: "127.3.0.5"}, columns: "2222,root"},
	{Host: fleet.Host{Name: "inner", Address: "127.3.0.6"}, columns: `,,"gate.fleet.test,root@plain.fleet.test:2222"`},
	{Host: fleet.Host{Name: "filtered", Address: "127.9.0.2"}, columns: ",,,ping"},
	{Host: fleet.Host{Name: "auditor", Address: "127.3.0.7"}}, // 127.0.1.1 in the hosts file of the machine that audits
	{Host: fleet.Host{Name: "six", Address: "fd00::6"}},
}

// healthy are healthy hosts, besides the planted ones. They are more than a jump host takes at once.
var healthy = fleet.Healthy(12)

// specialHosts returns the named planted hosts, or all, with their full names.
func specialHosts(names ...string) (hosts []fleet.Host) {
	for _, p := range planted {
		if len(names) == 0 || strings.Contains(" "+strings.Join(names, " ")+" ", " "+p.Name+" ") {
			p.Name += "." + fleet.Domain
			hosts = append(hosts, p.Host)
		}
	}
	return hosts
}

// TestAuditFleet starts itself again in namespaces of its own, where it audits real servers.
func TestAuditFleet(t *testing.T) {
	if !fleet.Inside() {
		if err := fleet.Available(); err != nil {
			testproc.Unavailable(t, err.Error())
		}
		t.Parallel()
		out, err := fleet.Isolated(must(os.Executable()), "-test.run=^TestAuditFleet$", "-test.v", "-test.timeout=3m").CombinedOutput()
		t.Logf("%s", out)
		if err != nil || !bytes.Contains(out, []byte("--- PASS: TestAuditFleet/")) {
			t.Fatal("failed in the fleet:", err)
		}
		return
	}
	f := must(fleet.Start(t.TempDir(), slices.Concat(specialHosts(), healthy, loginHosts)))
	for _, part := range []struct {
		name string
		test func(*testing.T, *fleet.Fleet)
	}{
		{"findings", testFindings},
		{"options", testLoginOptions},
		{"as plain ssh", testLogsInWherePlainSSHDoes},
		{"names", testHostsWithoutAddresses},
		{"ansible", testAnsibleInventory},
		{"ping", testEachMeansToPing},
		{"rates", testRates},
		{"concurrency", testConcurrency},
		{"jump host", testJumpHostLimit},
		{"fail fast", testFailFast},
		{"tls", testMailNeedsTLS},
	} {
		f.DNS.Clear()
		f.SSH.Clear()
		t.Run(part.name, func(t *testing.T) { part.test(t, f) })
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// runAudit audits an inventory, checks the exit status, and returns stdout and stderr.
func runAudit(t *testing.T, status int, inventory string, args ...string) (string, string) {
	t.Helper()
	cmd := exec.Command("bossworker", append([]string{"audit", "-"}, args...)...)
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(inventory), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status {
		t.Fatalf("audit %q: got %v, want status %d\n%s%s", args, err, status, &stdout, &stderr)
	}
	return stdout.String(), stderr.String()
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in\n%s", part, text)
		}
	}
}

func saved(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

type hostLine struct {
	Host, Address, Status, Error string
	FailedStep                   string `json:"failed_step"`
	Steps                        []audit.Step
}

func hostLines(stdout string) (lines []hostLine) {
	for text := range strings.Lines(stdout) {
		var line hostLine
		lines = append(lines, *must(&line, json.Unmarshal([]byte(text), &line)))
	}
	return lines
}

func mailbox(t *testing.T) (*fleet.Mailbox, []string) {
	box := must(fleet.NewMailbox("127.0.0.1"))
	t.Cleanup(box.Close)
	return box, []string{"--mail-to", "ops@" + fleet.Domain, "--smtp", box.Address}
}

func testFindings(t *testing.T, f *fleet.Fleet) {
	inventory := "name,address,port,user,jump,skip\n"
	for i, h := range specialHosts() {
		inventory += h.Name + "," + h.Address + "," + planted[i].columns + "\n"
	}
	// The stuck check holds this pipe open for as long as it lives.
	if err := exec.Command("mkfifo", f.Dir+"/stuck").Run(); err != nil {
		t.Fatal(err)
	}
	stuck := must(os.OpenFile(f.Dir+"/stuck", os.O_RDONLY|syscall.O_NONBLOCK, 0))
	defer stuck.Close()

	box, mailFlags := mailbox(t)
	page := filepath.Join(t.TempDir(), "report.html")
	var lines []hostLine
	patiently(t, 1500*time.Millisecond, func(timeout time.Duration) bool {
		box.Log.Clear()
		f.SSH.Clear()
		// Few logins at once, so that on a busy machine only what hangs meets the timeout.
		stdout, _ := runAudit(t, 1, inventory, append(mailFlags, "--json", "-k", "--timeout", timeout.String(), "--concurrency", "ssh=5", "--report", page,
			"--hosts-allow", saved(t, "127.2.9.7 mirror\n"),
			"--check", `disk=eval "$DISK"`, "--check", `last=touch $HOME/reached-$(hostname | cut -d. -f1 | tr A-Z a-z)`)...)
		lines = hostLines(stdout)
		for i, line := range lines {
			if line.Status == "timeout" && (planted[i].status != "timeout" || planted[i].step != line.FailedStep) {
				return false
			}
		}
		return true
	})
	if len(lines) != len(planted) {
		t.Fatalf("got %d lines for %d hosts", len(lines), len(planted))
	}
	for i, p := range planted {
		line, status := lines[i], p.status
		if status == "" {
			status = map[bool]string{true: "ok", false: "failed"}[p.step == ""]
		}
		if line.Host != p.Name+"."+fleet.Domain || line.Status != status || line.FailedStep != p.step || !strings.Contains(line.Error, p.says) {
			t.Errorf("%s: got %+v; want %s at %q with %q", p.Name, line, status, p.step, p.says)
		}
		confirmed := !slices.Contains([]string{"dns", "ping", "ssh", "hostname"}, p.step)
		exceptions := map[string]string{p.Name + " " + p.step: status, "filtered ping": "off", "confused hosts": "failed"}
		usual := "ok"
		for _, step := range line.Steps {
			if want := cmp.Or(exceptions[p.Name+" "+step.Name], usual); step.Status != want {
				t.Errorf("%s: step %s is %s, want %s", p.Name, step.Name, step.Status, want)
			}
			if step.Name == p.step && !confirmed {
				usual = "skipped"
			}
		}
		if _, err := os.Stat(f.Dir + "/reached-" + p.Name); errors.Is(err, os.ErrNotExist) == confirmed {
			t.Errorf("%s: the last check must run on all confirmed hosts, and no others: %v", p.Name, err)
		}
	}
	if _, err := io.ReadAll(stuck); err != nil {
		t.Fatal(err)
	}

	mails := box.Log.Events("")
	if len(mails) != 1 {
		t.Fatalf("got %d mails", len(mails))
	}
	wantIn(t, mails[0].Text, "Subject: bossworker audit: 15 of 25 hosts failed\n", `| + 127.2.9.8 db\x1b[2J`, "ok (10 hosts)")
	wantIn(t, string(must(os.ReadFile(page))), "getent", "the host key has changed")
	if logins := f.SSH.Events("on 127.3.0.3 port"); len(logins) != 1 {
		t.Errorf("want one login for all steps, got %v", logins)
	}
}

func testLoginOptions(t *testing.T, f *fleet.Fleet) {
	// A named server, a short name that the configuration completes, and a jump host from there too.
	config := saved(t, "Host plain\n HostName plain.fleet.test\n Port 2222\n ProxyJump "+fleet.Gate+"\n User nobody\n")
	stdout, _ := runAudit(t, 0, "127.3.0.1 plain\nfd00::6 six.fleet.test\n", "--ssh-config", config, "--user", "root", "--dns-server", "127.0.0.1")
	wantIn(t, stdout, "ok (2 hosts)")
	must(f.SSH.Await("on "+fleet.GateAddress+" port 22", 1))
	must(f.SSH.Await("on 127.3.0.1 port 2222", 1))

	// Lax settings of the user's reach neither a host nor its jump host.
	known := saved(t, "")
	config = saved(t, "StrictHostKeyChecking no\nUserKnownHostsFile "+known+"\n")
	const behindGate = "name,ip,jump\nplain.fleet.test,127.3.0.1,gate.fleet.test\n"
	stdout, _ = runAudit(t, 1, behindGate, "--ssh-config", config)
	wantIn(t, stdout, "the key of jump host gate.fleet.test is not known")
	runAudit(t, 0, behindGate, "--ssh-config", config, "--accept-new-host-keys")
	wantIn(t, string(must(os.ReadFile(known))), "gate.fleet.test ssh-ed25519", "plain.fleet.test ssh-ed25519")

	// A login that a server refused is never tried again.
	f.SSH.Clear()
	stdout, _ = runAudit(t, 1, fleet.Inventory(specialHosts("rekeyed")), "--accept-new-host-keys", "--attempts", "3")
	wantIn(t, stdout, "the host key has changed")
	if logins := must(f.SSH.Await("on 127.2.0.5 port", 1)); len(logins) != 1 {
		t.Errorf("got %v", logins)
	}
	inventory := strings.ReplaceAll(fleet.Inventory(healthy), "\n", ",nobody@"+fleet.Gate+"\n")
	stdout, _ = runAudit(t, 1, strings.Replace(inventory, "nobody@"+fleet.Gate, "jump", 1), "--rate", "0")
	wantIn(t, stdout, "nobody@gate.fleet.test: Permission denied (publickey) (12 hosts)")
	if logins := f.SSH.Events("on " + fleet.GateAddress + " port"); len(logins) > 8 {
		t.Errorf("%d logins at a jump host that refuses them", len(logins))
	}
}

// testEachMeansToPing takes raw sockets away, which the other parts use.
func testEachMeansToPing(t *testing.T, _ *fleet.Fleet) {
	testproc.Need(t, "setpriv")
	ping := func() string {
		cmd := exec.Command("setpriv", "--bounding-set=-net_raw", "bossworker", "audit", "-", "--steps=ping")
		cmd.Stdin = strings.NewReader(fleet.Inventory(specialHosts("plain", "six")))
		out, err := cmd.CombinedOutput()
		if err != nil {
			return string(out) + err.Error()
		}
		return string(out)
	}
	wantIn(t, ping(), "cannot send ICMP", "exit status 2")

	const groups = "/proc/sys/net/ipv4/ping_group_range"
	defer os.WriteFile(groups, must(os.ReadFile(groups)), 0) //nolint:errcheck // the next write shows whether it works
	if err := os.WriteFile(groups, []byte("0 0"), 0); err != nil {
		t.Fatal(err)
	}
	wantIn(t, ping(), "ok (2 hosts)")
}
