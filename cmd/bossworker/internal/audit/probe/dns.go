// Package probe asks the network about a host, without logging in to it.
package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// ErrNoRecord means that DNS answered, and has no address of the wanted family for the name.
var ErrNoRecord = errors.New("no such record")

const (
	resendQuery = 2 * time.Second
	maxAliases  = 8
)

// Resolver looks names up. The zero value is the system's resolver.
type Resolver struct {
	// Server is the HOST:PORT of the only server to ask. The hosts file is then not read.
	Server string
	// Search holds the domains under which Server is asked for a name without dots.
	Search []string
}

// NewResolver returns a resolver for a server given as HOST or HOST:PORT, or
// the system's for "". A server's name is resolved here, once.
func NewResolver(ctx context.Context, server string) (Resolver, error) {
	if server == "" {
		return Resolver{}, nil
	}
	host, service, err := net.SplitHostPort(server)
	if err != nil {
		host, service = strings.Trim(server, "[]"), "53"
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "udp", service)
	if err != nil {
		return Resolver{}, err
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return Resolver{}, err
	}
	r := Resolver{Server: netip.AddrPortFrom(addrs[0].Unmap(), uint16(port)).String()}
	if conf, err := dns.ClientConfigFromFile("/etc/resolv.conf"); err == nil {
		r.Search = conf.Search
	}
	return r, nil
}

// Lookup returns the name's IPv4 or IPv6 addresses, sorted. Its errors do not
// mention the name, so that the same fault reads the same for every host.
func (r Resolver) Lookup(ctx context.Context, name string, ipv4 bool) ([]netip.Addr, error) {
	lookup := r.askServer
	if r.Server == "" {
		lookup = askSystem
	}
	addrs, err := lookup(ctx, name, ipv4)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs), err
}

func askSystem(ctx context.Context, name string, ipv4 bool) ([]netip.Addr, error) {
	network := "ip6"
	if ipv4 {
		network = "ip4"
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, network, name)
	if _, otherFamily := errors.AsType[*net.AddrError](err); otherFamily {
		return nil, ErrNoRecord
	}
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		if failure.IsNotFound {
			return nil, ErrNoRecord
		}
		// What precedes the last colon names a source port, which differs every time.
		return nil, fmt.Errorf("the resolver failed: %s", strings.TrimSpace(failure.Err[strings.LastIndexByte(failure.Err, ':')+1:]))
	}
	return addrs, err
}

// Upstream returns a resolver that asks the system's DNS server, and so is not
// answered from the hosts file. It returns false if there is no such server.
func Upstream() (Resolver, bool) {
	// systemd's stub reads the hosts file too. The first file lists the servers behind it.
	for _, file := range []string{"/run/systemd/resolve/resolv.conf", "/etc/resolv.conf"} {
		if conf, err := dns.ClientConfigFromFile(file); err == nil && len(conf.Servers) > 0 {
			return Resolver{net.JoinHostPort(conf.Servers[0], conf.Port), conf.Search}, true
		}
	}
	return Resolver{}, false
}

func (r Resolver) askServer(ctx context.Context, name string, ipv4 bool) (addrs []netip.Addr, err error) {
	kind := dns.TypeAAAA
	if ipv4 {
		kind = dns.TypeA
	}
	var names []string
	if !strings.Contains(name, ".") {
		for _, domain := range r.Search {
			names = append(names, name+"."+domain)
		}
	}
	for _, name := range append(names, name) {
		// An authoritative server refuses domains that are not its own, so any answer moves on.
		addrs, err = r.follow(ctx, dns.Fqdn(name), kind)
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return addrs, err
}

// follow goes after aliases that the server has not resolved for us.
func (r Resolver) follow(ctx context.Context, name string, kind uint16) ([]netip.Addr, error) {
	for range maxAliases {
		reply, err := r.exchange(ctx, new(dns.Msg).SetQuestion(name, kind))
		switch {
		case err != nil:
			return nil, fmt.Errorf("cannot ask %s: %w", r.Server, rootCause(err))
		case reply.Rcode == dns.RcodeNameError:
			return nil, ErrNoRecord
		case reply.Rcode != dns.RcodeSuccess:
			return nil, fmt.Errorf("%s answered %s", r.Server, dns.RcodeToString[reply.Rcode])
		}
		var addrs []netip.Addr
		name = ""
		for _, record := range reply.Answer {
			var ip net.IP
			switch record := record.(type) {
			case *dns.A:
				ip = record.A
			case *dns.AAAA:
				ip = record.AAAA
			case *dns.CNAME:
				name = record.Target
			}
			if addr, ok := netip.AddrFromSlice(ip); ok {
				addrs = append(addrs, addr)
			}
		}
		if len(addrs) > 0 {
			return addrs, nil
		}
		if name == "" {
			return nil, ErrNoRecord
		}
	}
	return nil, errors.New("the name's aliases form a loop")
}

// exchange asks until there is an answer or ctx ends, over TCP if the answer is too long for UDP.
func (r Resolver) exchange(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	asker := dns.Client{Net: "udp"}
	for wait := resendQuery; ; wait *= 2 {
		asker.Timeout = wait
		conn, err := asker.DialContext(ctx, r.Server)
		if err != nil {
			return nil, err
		}
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() }) // the library heeds only a deadline
		reply, _, err := asker.ExchangeWithConnContext(context.WithoutCancel(ctx), query, conn)
		stop()
		_ = conn.Close()
		if reply != nil && reply.Truncated && asker.Net == "udp" {
			asker.Net = "tcp"
		} else if lost, ok := errors.AsType[net.Error](err); !ok || !lost.Timeout() {
			return reply, err
		}
	}
}

// rootCause strips the addresses and ports that package net puts round an error.
func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}
