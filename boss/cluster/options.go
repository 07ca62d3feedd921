package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	pb "github.com/bossworker/bossworker/proto"
)

// What the zero values of Options stand for.
const (
	DefaultName  = "default"
	DefaultLease = 30 * time.Second
	DefaultSize  = 2 << 30
)

// NATS lets records expire after whole seconds.
const minKeep = time.Second

// Options says how a boss joins a cluster. Give it as client.Daemon.Queue.
type Options struct {
	// URL is one NATS server, or several with commas between them. Each must begin
	// with tls://, unless all are on loopback.
	URL string
	// Name keeps kinds of work apart: bosses share jobs only with those that use the same.
	Name string

	// A boss needs credentials: a creds file, a client certificate with its key
	// (PEM files), or a user with a password.
	Creds, Cert, Key string
	User, Password   string
	// CA is a PEM file with the authorities to trust in place of the system's.
	CA string

	// Keep is how long the results of this boss's jobs stay, in whole seconds.
	Keep time.Duration
	// MaxOutput is how many of the last bytes that a job wrote stay, at least.
	MaxOutput int64
	// Lease is how long the others wait for this boss when it falls silent.
	Lease time.Duration
	// Size is how many bytes the queue may take on each server. Zero leaves an existing one as it is.
	Size int64
}

// Queue returns what a boss needs to open the queue.
func (o Options) Queue() (name string, settings []byte) {
	settings, _ = json.Marshal(o) // strings and numbers cannot fail
	return kind, settings
}

func (o Options) withDefaults() Options {
	o.Name = cmp.Or(o.Name, DefaultName)
	o.Keep = cmp.Or(o.Keep, queue.DefaultKeep)
	o.Lease = cmp.Or(o.Lease, DefaultLease)
	o.MaxOutput = cmp.Or(o.MaxOutput, queue.DefaultMaxOutput)
	return o
}

// requestTimeout is how long to wait for one answer before asking again.
func (o Options) requestTimeout() time.Duration {
	return min(max(o.Lease/12, time.Second/2), 5*time.Second)
}

// retryLimit is how long to go on asking. An election is no quicker for a short lease.
func (o Options) retryLimit() time.Duration { return max(o.Lease, DefaultLease) }

// pollInterval is how often a boss looks for what a lost message would have told it.
func (o Options) pollInterval() time.Duration { return o.Lease / 6 }

// keepFor returns how long the results and output of some jobs stay.
func (o Options) keepFor(spec *pb.Spec) time.Duration {
	if spec.Owner != 0 {
		return attachedKeep
	}
	return o.Keep
}

// Check reports what is wrong or unsafe in the options, without using the network.
func (o Options) Check() error {
	_, err := o.withDefaults().check()
	return err
}

func (o Options) check() (secure bool, err error) {
	foreign := func(r rune) bool { return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyz0123456789-_", r) }
	switch {
	case len(o.Name) > 64 || strings.ContainsFunc(o.Name, foreign):
		return false, fmt.Errorf("a queue's name is up to 64 lower-case letters, digits, - and _, which %q is not", o.Name)
	case o.Keep < minKeep:
		return false, errors.New("a cluster keeps results for at least a second")
	case o.MaxOutput < 0:
		return false, errors.New("the output to keep cannot be negative")
	case o.Lease < 2*time.Second:
		return false, errors.New("a lease lasts at least 2 seconds")
	case o.Size != 0 && o.Size < 16<<20:
		return false, errors.New("a queue's size is at least 16 MiB")
	case (o.Cert == "") != (o.Key == ""):
		return false, errors.New("a client certificate and its key must be given together")
	case (o.User == "") != (o.Password == ""):
		return false, errors.New("NATS_USER and NATS_PASSWORD must be set together")
	case o.Creds == "" && o.Cert == "" && o.User == "":
		return false, errors.New("whoever can publish a job can run it on every machine, so NATS needs credentials: " +
			"a creds file, a client certificate, or NATS_USER and NATS_PASSWORD")
	}
	for address := range strings.SplitSeq(o.URL, ",") {
		encrypted, err := checkAddress(strings.TrimSpace(address))
		if err != nil {
			return false, err
		}
		secure = secure || encrypted
	}
	return secure || o.Cert != "" || o.CA != "", nil
}

// checkAddress decides by the text alone, since a name may resolve differently later.
func checkAddress(address string) (encrypted bool, err error) {
	if strings.Contains(address, "@") {
		return false, errors.New("credentials in a NATS URL show in the list of processes: set NATS_USER and NATS_PASSWORD instead")
	}
	if !strings.Contains(address, "://") {
		address = "nats://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || (u.Scheme != "nats" && u.Scheme != "tls") {
		return false, fmt.Errorf("%q is not a NATS URL, such as tls://HOST:4222", address)
	}
	ip, _ := netip.ParseAddr(u.Hostname()) // a name gives the zero address
	if u.Scheme != "tls" && !ip.IsLoopback() && !strings.EqualFold(u.Hostname(), "localhost") {
		return false, fmt.Errorf("%s is not on loopback, so it needs TLS: use tls://%s", u.Hostname(), u.Host)
	}
	return u.Scheme == "tls", nil
}
