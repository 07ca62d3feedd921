package probe

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/bossworker/bossworker/client"
)

const resendEcho = time.Second

// Ping returns nil as soon as addr answers an ICMP echo request. It sends one a
// second until then, or until ctx ends. It uses the first means that this
// process may: a datagram socket, a raw socket, or the system's ping.
func Ping(ctx context.Context, addr netip.Addr) error {
	conn, to, err := openEcho(addr)
	if errors.Is(err, os.ErrPermission) {
		return pingByCommand(ctx, addr)
	}
	if err == nil {
		hangUp := func() { _ = conn.Close() }
		defer hangUp()
		defer context.AfterFunc(ctx, hangUp)()
		err = echo(conn, to, addr)
	}
	if err != nil {
		return fmt.Errorf("the echo request failed: %w", rootCause(err))
	}
	return nil
}

// CanPing reports why this process has no means to ping IPv4 or IPv6 addresses, if so.
func CanPing(ctx context.Context, ipv4 bool) error {
	loopback := netip.IPv6Loopback()
	if ipv4 {
		loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	conn, _, err := openEcho(loopback)
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, os.ErrPermission) {
		err = pingOnce(ctx, loopback)
	}
	if err != nil {
		return fmt.Errorf("cannot send ICMP to %s (%w): allow it with the sysctl net.ipv4.ping_group_range, "+
			"install ping, or leave ping out of --steps", loopback, err)
	}
	return nil
}

func openEcho(addr netip.Addr) (net.PacketConn, net.Addr, error) {
	datagram, raw, anywhere := "udp6", "ip6:58", "::"
	if addr.Is4() {
		datagram, raw, anywhere = "udp4", "ip4:1", "0.0.0.0"
	}
	if conn, err := icmp.ListenPacket(datagram, anywhere); err == nil {
		return conn, &net.UDPAddr{IP: addr.AsSlice(), Zone: addr.Zone()}, nil
	}
	// Connected, or every socket would receive the replies of all hosts.
	conn, err := net.DialIP(raw, nil, &net.IPAddr{IP: addr.AsSlice(), Zone: addr.Zone()})
	if err != nil {
		return nil, nil, err
	}
	return connected{conn}, nil, nil
}

type connected struct{ *net.IPConn }

func (c connected) WriteTo(packet []byte, _ net.Addr) (int, error) { return c.Write(packet) }

func echo(conn net.PacketConn, to net.Addr, addr netip.Addr) error {
	var request, reply icmp.Type = ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	if addr.Is4() {
		request, reply = ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply
	}
	// The kernel rewrites a datagram socket's ID, so the payload identifies our replies.
	token := []byte(rand.Text())
	buffer := make([]byte, 1500)
	for seq := 1; ; seq++ {
		packet, err := (&icmp.Message{Type: request, Body: &icmp.Echo{ID: os.Getpid() & 0xffff, Seq: seq, Data: token}}).Marshal(nil)
		if err != nil {
			return err
		}
		if _, err := conn.WriteTo(packet, to); err != nil {
			return err
		}
		if err := conn.SetReadDeadline(time.Now().Add(resendEcho)); err != nil {
			return err
		}
		for {
			n, from, err := conn.ReadFrom(buffer)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			} else if err != nil {
				return err
			}
			message, err := icmp.ParseMessage(reply.Protocol(), buffer[:n])
			if err == nil && message.Type == reply && bytes.HasSuffix(buffer[:n], token) && isFrom(from, addr) {
				return nil
			}
		}
	}
}

func isFrom(sender net.Addr, addr netip.Addr) bool {
	udp, ok := sender.(*net.UDPAddr)
	return !ok || udp.IP.Equal(addr.AsSlice()) // a connected socket hears no one else
}

var errNoReply = errors.New("no reply")

func pingByCommand(ctx context.Context, addr netip.Addr) error {
	pace := time.NewTicker(resendEcho)
	defer pace.Stop()
	for {
		if err := pingOnce(ctx, addr); !errors.Is(err, errNoReply) {
			return err
		}
		select {
		case <-pace.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func pingOnce(ctx context.Context, addr netip.Addr) error {
	program := "ping"
	if runtime.GOOS == "darwin" && addr.Is6() {
		program = "ping6"
	}
	_, err := client.Command(ctx, program, "-n", "-c", "1", addr.String()).Output()
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	if complaint := strings.TrimSpace(string(exit.Stderr)); complaint != "" {
		return errors.New(complaint)
	}
	return errNoReply
}
