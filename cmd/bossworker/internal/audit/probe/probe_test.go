package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/bossworker/bossworker/test/testproc"
)

// serveZone answers on one loopback port, over UDP and TCP.
func serveZone(t *testing.T) Resolver {
	t.Helper()
	var dropped atomic.Bool
	answer := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, name := new(dns.Msg).SetReply(query), query.Question[0].Name
		add := func(record string) {
			if rr, _ := dns.NewRR(name + " " + record); rr.Header().Rrtype == query.Question[0].Qtype || rr.Header().Rrtype == dns.TypeCNAME {
				reply.Answer = append(reply.Answer, rr)
			}
		}
		switch name {
		case "two.test.":
			add("A 10.0.0.2")
			add("A 10.0.0.1")
		case "six.test.":
			add("AAAA fd00::1")
		case "alias.test.":
			add("CNAME two.test.")
		case "loop.test.":
			add("CNAME loop.test.")
		case "long.test.":
			reply.Truncated = w.LocalAddr().Network() == "udp"
			if !reply.Truncated {
				add("A 10.0.0.3")
			}
		case "lossy.test.":
			if !dropped.Swap(true) {
				return
			}
			add("A 10.0.0.4")
		case "silent.test.":
			return
		case "broken.test.":
			reply.Rcode = dns.RcodeServerFailure
		default:
			reply.Rcode = dns.RcodeNameError
		}
		_ = w.WriteMsg(reply)
	})
	for {
		tcp, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = tcp.Close() })
		if udp, err := net.ListenPacket("udp", tcp.Addr().String()); err == nil {
			t.Cleanup(func() { _ = udp.Close() })
			go func() { _ = dns.ActivateAndServe(tcp, nil, answer) }()
			go func() { _ = dns.ActivateAndServe(nil, udp, answer) }()
			return Resolver{Server: tcp.Addr().String(), Search: []string{"elsewhere", "test"}}
		}
	}
}

func TestLookup(t *testing.T) {
	r := serveZone(t)
	for name, want := range map[string]string{
		"two.test": "[10.0.0.1 10.0.0.2]", "two": "[10.0.0.1 10.0.0.2]", "alias.test": "[10.0.0.1 10.0.0.2]",
		"long.test": "[10.0.0.3]", "lossy.test": "[10.0.0.4]", "loop.test": "form a loop", "broken.test": "answered SERVFAIL",
		"six.test": ErrNoRecord.Error(), "absent.test": ErrNoRecord.Error(),
		"localhost": ErrNoRecord.Error(), // the hosts file has no say
	} {
		if got := fmt.Sprint(r.Lookup(t.Context(), name, true)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	if got := fmt.Sprint(r.Lookup(t.Context(), "six.test", false)); got != "[fd00::1] <nil>" {
		t.Errorf("IPv6: got %s", got)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if addrs, err := r.Lookup(ctx, "silent.test", true); err == nil || errors.Is(err, ErrNoRecord) {
		t.Errorf("a silent server gave %v, %v", addrs, err)
	}
}

var loopback = netip.MustParseAddr("127.0.0.1")

func TestPingLoopback(t *testing.T) {
	if err := CanPing(t.Context(), loopback.Is4()); err != nil {
		testproc.Unavailable(t, err.Error())
	}
	if err := Ping(t.Context(), loopback); err != nil {
		t.Error(err)
	}
}

func TestPingByCommand(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for script, want := range map[string]string{
		`[ "$*" = "-n -c 1 127.0.0.1" ]`:                "<nil>",
		`[ -e "$0.lost" ] || { : >"$0.lost"; exit 1; }`: "<nil>",
		`echo "ping: not permitted" >&2; exit 2`:        "ping: not permitted",
	} {
		if err := os.WriteFile(filepath.Join(dir, "ping"), []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(pingByCommand(t.Context(), loopback)); got != want {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
	}
}
