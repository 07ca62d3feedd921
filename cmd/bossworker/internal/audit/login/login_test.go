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
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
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

func TestSSHGivesWayToTheAudit(t *testing.T) {
	s, err := openLocal(t, "exec sh", 0)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	reply, err := s.Run(t.Context(), "ps -o nice= -p $PPID; ps -o nice= -p $$")
	var own, ssh int
	if _, _ = fmt.Sscan(reply.Output, &own, &ssh); err != nil || ssh < min(own+10, 19) {
		t.Errorf("got %q, %v", reply.Output, err)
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
		"Host key for gate has changed and you have requested strict checking.": {"the key of jump host gate has changed", false, true},
		"": {"the session ended (exit status 255)", false, false},
	} {
		_, err := openLocal(t, "echo "+text.Quote(said)+" >&2; exit 255", 0)
		if got, ok := errors.AsType[*Failure](err); !ok || *got != want {
			t.Errorf("%q: got %#v, want %v", said, err, want)
		}
	}
}

func TestRouteFollowsTheConfiguration(t *testing.T) {
	if _, err := exec.LookPath("ssh"); err != nil {
		t.Skip("needs ssh")
	}
	included := write(t, "included", "Host inner\n  ProxyJump me@outer:2\nHost tunnelled\n  ProxyCommand nc %h %p\n")
	c, err := NewClient(t.Context(), Settings{User: "ops", ConfigFile: write(t, "config", "Include "+included+`
Host alias
  HostName real.test
  Port=2222
Host "db*"
  HostKeyAlias db
  ProxyJump inner
Host loop
  ProxyJump round
Host round
  ProxyJump loop
`)})
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"Plain":     "{{ops Plain 0} [] plain []}",
		"alias":     "{{ops alias 2222} [] [real.test]:2222 []}",
		"db1":       "{{ops db1 22} [{me outer 2} { inner 0}] db [inner 22 outer 2]}",
		"tunnelled": "{{ops tunnelled 22} [] tunnelled [nc %h %p]}",
		"loop":      "more than 6 hosts",
	} {
		if got := fmt.Sprint(c.route(t.Context(), inventory.Host{Name: name})); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	if _, err := NewClient(t.Context(), Settings{ConfigFile: write(t, "config", "Prot 22\n")}); !strings.Contains(fmt.Sprint(err), "line 1") {
		t.Errorf("a bad configuration gave %v", err)
	}
}

func TestGateAdmitsOnlySoMany(t *testing.T) {
	c := &Client{gates: map[string]chan struct{}{}}
	var leave func()
	for range JumpHandshakes {
		leave, _ = c.enter(t.Context(), []string{"gate", "gate"})
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := c.enter(ctx, []string{"gate", "before"}); err == nil || len(c.gates["before"]) != 0 {
		t.Errorf("one too many: got %v, and %d places held elsewhere", err, len(c.gates["before"]))
	}
	leave()
	if _, err := c.enter(t.Context(), []string{"gate"}); err != nil {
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
