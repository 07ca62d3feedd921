package audit

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
)

var web1 = inventory.Host{Name: "web1.example.test", Address: netip.MustParseAddr("10.0.0.1"), Aliases: []string{"www"}}

// scripted is a shell that gives prepared replies, in order.
type scripted []login.Reply

func (s *scripted) Run(context.Context, string) (login.Reply, error) {
	reply := (*s)[0]
	*s = (*s)[1:]
	return reply, nil
}

func (s *scripted) RunCommand(ctx context.Context, command string) (login.Reply, error) {
	return s.Run(ctx, command)
}

func TestRemoteSteps(t *testing.T) {
	allowed, err := ParseEntries("# ours\n10.0.0.9 Mirror mirror.example.test\n")
	if err != nil {
		t.Fatal(err)
	}
	plan := Plan{Allowed: allowed, Checks: []Check{{"disk", "df"}}}
	says := func(outputs ...string) (s scripted) {
		for _, output := range outputs {
			s = append(s, login.Reply{Output: output})
		}
		return s
	}
	const debian = "127.0.1.1 STREAM web1\n127.0.1.1 DGRAM\n"
	for _, c := range []struct {
		step    string
		replies scripted
		want    string // the summary of a failure
	}{
		{Hostname, says("web1\n"), ""},
		{Hostname, says("WEB1.Example.Test.\n"), ""},
		{Hostname, says("web1.localdomain\n"), ""},
		{Hostname, says("web10\n"), "the host has another name: expected web1.example.test, found web10"},
		{Hostname, says("web1.other.test\n"), "found web1.other.test"},
		{Hostname, says("\n"), "the host has another name"},

		{Getent, says("10.0.0.7 STREAM web1\n10.0.0.1 STREAM\n"), ""},
		{Getent, says("10.0.0.7 STREAM web1\n10.0.0.7 DGRAM\n"), "expected 10.0.0.1, found 10.0.0.7"},
		{Getent, says("127.0.0.1 STREAM web1\n", ""), ""},
		{Getent, says("127.0.0.1 STREAM web1\n127.0.1.1 STREAM\n", "10.0.0.7 STREAM\n"), "found 10.0.0.7"},
		{Getent, says("127.0.0.5 STREAM web1\n"), "found 127.0.0.5"},
		{Getent, says(debian, "10.0.0.1 STREAM\n"), ""},
		{Getent, says(debian, ""), ""},
		{Getent, says(debian, "10.0.0.7 STREAM\n"), "found 10.0.0.7"},
		{Getent, scripted{{Status: 2}}, "to no IPv4 address"},
		{Getent, scripted{{Status: 127, Output: "sh: getent: not found\n"}}, "getent exited with 127: sh: getent: not found"},

		{Hosts, says("127.0.0.1\tlocalhost localhost4\r\nfe00::0 ip6-localnet\n127.0.1.1 web1\n10.0.0.1 WEB1.example.test www\n10.0.0.9 mirror # ok"), ""},
		{Hosts, says("127.0.0.1 localhost db\n10.0.0.2 web1\n10.0.0.8 mirror\nrubbish\n"), ": + 127.0.0.1 db\n+ 10.0.0.2 web1\n+ 10.0.0.8 mirror\n+ rubbish"},
		{Hosts, says("10.0.0.5 localhost\n"), "+ 10.0.0.5 localhost"},
		{Hosts, scripted{{Cut: true}}, "larger than 1 MiB"},
		{Hosts, scripted{{Status: 1}}, "exited with 1"},

		{"disk", says("fine\n"), ""},
		{"disk", scripted{{Status: 3, Output: "full\n"}}, "the command exited with 3: full"},
	} {
		name := fmt.Sprint(c.step, c.replies)
		step, err := plan.remoteStep(t.Context(), &c.replies, c.step, web1)
		if err != nil || (step.Status == OK) != (c.want == "") || !strings.HasSuffix(step.Summary(), c.want) {
			t.Errorf("%s: got %+v, %v; want %q", name, step, err, c.want)
		}
	}
}

func TestSetSteps(t *testing.T) {
	for _, c := range []struct{ steps, check, want string }{
		{"hosts DNS", "", "[dns ssh hosts] <nil>"},
		{"ping", "disk=test a = b", "[ping ssh disk] <nil>"},
		{"pong", "", `no step is called "pong"`},
		{"", "", "choose at least one"},
		{"dns", "test a = b", "write NAME=COMMAND"},
		{"dns", "Ping=true", "already a step"},
	} {
		var plan Plan
		err := plan.SetSteps(strings.Fields(c.steps), strings.FieldsFunc(c.check, func(rune) bool { return false }))
		if got := fmt.Sprint(plan.Steps, err); !strings.Contains(got, c.want) {
			t.Errorf("%v: got %s", c, got)
		}
	}
}

// FuzzEntries checks that a file allows itself, and that the difference shown is enough to allow it.
func FuzzEntries(f *testing.F) {
	f.Add("127.0.0.1 localhost db # x\n\n::ffff:10.0.0.2 A.\n")
	f.Fuzz(func(t *testing.T, file string) {
		if _, err := ParseEntries(file); err != nil {
			t.Skip()
		}
		for _, list := range []string{file, strings.ReplaceAll("\n"+strings.Join(Entries{}.beyond(file, web1), "\n"), "\n+ ", "\n")} {
			allowed, err := ParseEntries(list)
			if extra := allowed.beyond(file, web1); err != nil || len(extra) > 0 {
				t.Errorf("allowing %q leaves %q, %v", list, extra, err)
			}
		}
	})
}
