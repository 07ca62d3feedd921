package login

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
	"github.com/bossworker/bossworker/test/testproc"
)

var web1 = inventory.Host{Name: "Web1", Address: netip.MustParseAddr("127.0.0.9")}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// openLocal logs in through a stand-in for ssh that runs the script on this machine.
func openLocal(t *testing.T, script string, timeout time.Duration) (*Session, error) {
	t.Helper()
	ssh := write(t, "ssh", "#!/bin/sh\n[ $1 = -G ] && exit\n"+script)
	t.Setenv("PATH", filepath.Dir(ssh)+":"+os.Getenv("PATH"))
	c, err := NewClient(t.Context(), Settings{})
	if err != nil {
		t.Fatal(err)
	}
	return c.Open(t.Context(), web1, timeout)
}

func TestEachCommandHasItsOwnReply(t *testing.T) {
	s, err := openLocal(t, "printf 'Welcome'; exec sh", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, c := range []struct {
		command string
		want    Reply
	}{
		{`printf '%s' "it's"`, Reply{Output: "it's"}},
		{"echo out; echo err >&2; exit 255", Reply{Output: "out\nerr\n", Status: 255}},
		{"cat # would swallow the next command", Reply{}},
		{"exec 2>/dev/null\nif", Reply{Status: 2}},
		{"yes | head -c 2000000", Reply{Output: strings.Repeat("y\n", MaxOutput/2) + "y", Cut: true}},
		{"echo last", Reply{Output: "last\n"}},
	} {
		if got, err := s.RunCommand(t.Context(), c.command); err != nil || got != c.want {
			t.Errorf("%s: got %.80q, status %d, %v", c.command, got.Output, got.Status, err)
		}
	}
}

func TestSSHRunsAtALowerPriority(t *testing.T) {
	s, err := openLocal(t, "exec sh", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	// Both come from the system call, whose scale is reversed on Linux.
	own, ownErr := syscall.Getpriority(syscall.PRIO_PROCESS, 0)
	ssh, sshErr := syscall.Getpriority(syscall.PRIO_PROCESS, s.cmd.Process.Pid)
	if runtime.GOOS == "linux" {
		own, ssh = 20-own, 20-ssh
	}
	if err := errors.Join(ownErr, sshErr); err != nil || ssh < min(own+10, 19) {
		t.Errorf("ssh has the niceness %d, and the test %d; the error is %v", ssh, own, err)
	}
}

func TestHangsEndAtTheirTimeout(t *testing.T) {
	if _, err := openLocal(t, "exec sleep 100", 20*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a login that hangs: got %v", err)
	}

	s, err := openLocal(t, "exec sh", 0)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := Within(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := s.Run(ctx, "exec sleep 100"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a command that hangs: got %v", err)
	}
}

func TestFailuresReadTheSameForEveryHost(t *testing.T) {
	for said, want := range map[string]Failure{
		"ssh: connect to host 127.0.0.9 port 22: Connection refused": {"connect to host ADDRESS port 22: Connection refused", true, false},
		"root@127.0.0.9: Permission denied (publickey).":             {"root@ADDRESS: Permission denied (publickey)", false, false},
		"me@127.0.0.99: Permission denied (publickey).\nConnection closed by UNKNOWN port 65535": {
			"me@127.0.0.99: Permission denied (publickey)", false, true,
		},
		"@@@\nHost key for web1 has changed and you have requested strict checking.\nHost key verification failed.": {
			"the host key has changed", false, false,
		},
		"root@web1: Permission denied (publickey).":                       {"root@ADDRESS: Permission denied (publickey)", false, false},
		"ssh: Could not resolve hostname web1: Name or service not known": {"Could not resolve hostname ADDRESS: Name or service not known", true, false},
		"": {"the session ended (exit status 255)", false, false},
	} {
		_, err := openLocal(t, "echo "+text.Quote(said)+" >&2; exit 255", 0)
		if got, ok := errors.AsType[*Failure](err); !ok || *got != want {
			t.Errorf("%q: got %#v, want %v", said, err, want)
		}
	}
}

func TestRouteFollowsTheConfiguration(t *testing.T) {
	testproc.Need(t, "ssh")
	included := write(t, "included", "Host inner\n  ProxyJump me@outer:2\nHost tunnelled\n  ProxyCommand nc %h %p\n")
	c, err := NewClient(t.Context(), Settings{User: "ops", Connector: []string{"connect"}, ConfigFile: write(t, "config", "Include "+included+`
Host alias
  HostName real.test
  Port=2222
Host "db*"
  HostKeyAlias db
  ProxyJump inner
Host keyed
  IdentityFile ~/.ssh/%h.key
Host 10.1.*
  User other
Host loop
  ProxyJump round
Host round
  ProxyJump loop
`)})
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		host inventory.Host
		want string
	}{
		{inventory.Host{Name: "Plain"}, "Plain [HostName=10.1.0.1 HostKeyAlias=plain] []"},
		{inventory.Host{Name: "plain", Login: inventory.Login{Port: 2}}, "plain [ProxyCommand='connect' '10.1.0.1:2' ProxyUseFdpass=yes] []"},
		{inventory.Host{Name: "plain", Target: "plain.test"}, "plain.test [HostName=10.1.0.1 HostKeyAlias=plain.test] []"},
		{inventory.Host{Name: "plain", Target: "10.1.0.1"}, "10.1.0.1 [] []"},
		{inventory.Host{Name: "alias", Target: "10.1.0.1"}, "alias [ProxyCommand='connect' '10.1.0.1:2222' ProxyUseFdpass=yes] []"},
		{inventory.Host{Name: "keyed"}, "keyed [ProxyCommand='connect' '10.1.0.1:22' ProxyUseFdpass=yes] []"},
		{inventory.Host{Name: "db1"}, "db1 [ProxyCommand=ssh -W '[10.1.0.1]:%p' "},
		{inventory.Host{Name: "db1"}, "'--' 'inner'] [inner 22 outer 2]"},
		{inventory.Host{Name: "tunnelled"}, "tunnelled [ProxyCommand=nc 10.1.0.1 %p] [nc %h %p]"},
		{inventory.Host{Name: "loop"}, "more than 6 jump hosts"},
	} {
		test.host.Address = netip.MustParseAddr("10.1.0.1")
		r, err := c.route(t.Context(), test.host)
		if got := fmt.Sprintln(r.target.Host, r.options, r.jumpHosts, err); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %s, want %s", test.host.Name, got, test.want)
		}
	}
	if _, err := NewClient(t.Context(), Settings{ConfigFile: write(t, "config", "Prot 22\n")}); !strings.Contains(fmt.Sprint(err), "line 1") {
		t.Errorf("a bad configuration gave %v", err)
	}
}

func TestAKeyIsSoughtUnderTheNameThatHasOne(t *testing.T) {
	testproc.Need(t, "ssh-keygen")
	const key = " ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n"
	for _, hashed := range []bool{false, true} {
		file := write(t, "known_hosts", "both,10.0.0.1"+key+"10.0.0.2"+key+"[10.0.0.3]:2"+key+"@revoked 10.0.0.4"+key+
			"@cert-authority *.test,!bad.test"+key+"[10.9.*]:2"+key)
		if hashed {
			_ = exec.Command("ssh-keygen", "-H", "-f", file).Run() // it complains of the patterns, and hashes the rest
			if content, _ := os.ReadFile(file); !strings.Contains(string(content), "|1|") {
				t.Fatalf("not hashed:\n%s", content)
			}
		}
		var known knownHosts
		for names, want := range map[string]string{
			"both 10.0.0.1": "", "a 10.0.0.2": "10.0.0.2", "a 10.0.0.3": "[10.0.0.3]:2", "a 10.0.0.4": "", "a 10.0.0.5": "",
			"a.test 10.0.0.2": "", "bad.test 10.0.0.2": "10.0.0.2", "a 10.9.0.1": "[10.9.0.1]:2",
		} {
			if got := known.aliasFor(evaluated{"userknownhostsfile": "/absent " + file}, strings.Fields(names), 2); got != want {
				t.Errorf("%s, hashed %t: got %q, want %q", names, hashed, got, want)
			}
		}
	}
}

func TestAJumpHostTakesOnlySoManyHandshakes(t *testing.T) {
	var limiter handshakeLimiter
	var release func()
	for range JumpHandshakes {
		release, _ = limiter.acquire(t.Context(), []string{"gate", "gate"})
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := limiter.acquire(ctx, []string{"gate", "before"}); err == nil || len(limiter.semaphore("before")) != 0 {
		t.Errorf("one too many: got %v, and %d turns held elsewhere", err, len(limiter.semaphore("before")))
	}
	release()
	if _, err := limiter.acquire(t.Context(), []string{"gate"}); err != nil {
		t.Error(err)
	}
}

// FuzzReadReply checks that no output can pass for the end of a command, or hide it.
func FuzzReadReply(f *testing.F) {
	const marker = "MARK "
	f.Add("a\n", uint8(0))
	f.Add(strings.Repeat("x", 16)+marker+"0\n", uint8(255))
	f.Fuzz(func(t *testing.T, output string, status uint8) {
		if strings.Contains("\n"+output, "\n"+marker) || len(output) > MaxOutput {
			t.Skip()
		}
		stream := bufio.NewReaderSize(strings.NewReader(fmt.Sprintf("%s\n%s%d\n", output, marker, status)), 16)
		if got, err := readReply(stream, marker); err != nil || got != (Reply{Output: output, Status: int(status)}) {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}
