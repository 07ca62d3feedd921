package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/boss/cluster"
	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// clusterOptions are the flags of serve that join a cluster.
type clusterOptions struct {
	cluster.Options
	flags *pflag.FlagSet
}

func (o *clusterOptions) register(serve *pflag.FlagSet) {
	o.Lease, o.flags = cluster.DefaultLease, pflag.NewFlagSet("cluster", pflag.ContinueOnError)
	fs := o.flags
	fs.SortFlags = false
	fs.StringVar(&o.URL, "nats", "", "share the queue with other bosses, on the NATS servers at `URL`,URL...")
	fs.StringVar(&o.Name, "queue", cluster.DefaultName, "with --nats: share it with those that use this `NAME`")
	registerLogin(fs, &o.Options)
	fs.Var(driver.Duration(&o.Lease), "lease", "with --nats: others get this boss's jobs after this `TIME` of silence")
	fs.Func("queue-size", "with --nats: let the queue take `SIZE` on each server (2G for a new one)",
		sizeFlag(&o.Size, 1, "a size, as in 500M or 20G"))
	serve.AddFlagSet(fs)
}

// registerLogin adds the flags that say how to log in to NATS.
func registerLogin(fs *pflag.FlagSet, o *cluster.Options) {
	fs.StringVar(&o.Creds, "nats-creds", "", "log in with this creds `FILE`; or set NATS_USER and NATS_PASSWORD")
	fs.StringVar(&o.Cert, "nats-cert", "", "log in with the client certificate in `FILE`")
	fs.StringVar(&o.Key, "nats-key", "", "the certificate's key is in `FILE`")
	fs.StringVar(&o.CA, "nats-ca", "", "trust the authorities in `FILE`, in place of the system's")
}

// takeLogin returns the user and the password for NATS. It takes all credentials out
// of the environment, which workers and jobs inherit.
func takeLogin() (user, password string) {
	user, password = os.Getenv("NATS_USER"), os.Getenv("NATS_PASSWORD")
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "NATS_") {
			_ = syscall.Unsetenv(name) // it cannot fail
		}
	}
	return user, password
}

func (o *clusterOptions) wanted() bool { return o.flags.Changed("nats") }

// checkUnused refuses the flags that would mean nothing to a lone daemon.
func (o *clusterOptions) checkUnused() (err error) {
	o.flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s is for a cluster, and needs --nats URL", flag.Name)
		}
	})
	return err
}

// sharedQueue returns the queue that --nats names.
func (o *serveOptions) sharedQueue() (client.Queue, error) {
	options := o.cluster.Options
	options.Keep, options.MaxOutput = o.store.Keep, o.store.MaxOutput
	options.User, options.Password = takeLogin()
	switch {
	case o.store.Dir != "":
		return nil, errors.New("with --nats the queue is kept in NATS, so --state does not apply")
	case o.jobs == 0 && o.worker != "":
		return nil, errors.New("with -j 0 there are no workers, so --worker does not apply")
	case options.Name == "" || options.Lease == 0:
		return nil, errors.New("neither --queue nor --lease can be empty or 0")
	}
	return options, options.Check()
}

// A bossView is one of a cluster's bosses, as --json shows it.
type bossView struct {
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Workers int       `json:"workers"`
	Running int       `json:"running"`
	Started time.Time `json:"started"`
}

func viewBosses(bosses []client.BossStatus) (views []bossView) {
	for _, b := range bosses {
		views = append(views, bossView(b))
	}
	return views
}

func writeBosses(table io.Writer, bosses []bossView) {
	heading := "bosses"
	for _, b := range bosses {
		fmt.Fprintf(table, "%s\t%s, pid %d: %s, %d running, since %s\n",
			heading, text.Line(b.Host), b.PID, text.Count(b.Workers, "worker"), b.Running, timestamp(b.Started))
		heading = ""
	}
}
