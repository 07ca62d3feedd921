package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/alert"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/inventory"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/login"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/audit/probe"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
)

const (
	smtpUserVariable     = "BOSSWORKER_SMTP_USER"
	smtpPasswordVariable = "BOSSWORKER_SMTP_PASSWORD"
)

// connectFlag makes the command a ProxyCommand for the audit's own ssh. See login.Connect.
const connectFlag = "connect"

// auditCommand is one invocation of "bossworker audit".
type auditCommand struct {
	flags       driver.Flags
	logFlags    joblog.Flags
	concurrency driver.PerStep[int]
	every       time.Duration

	source                inventory.Source
	limit                 []string
	steps, checks         []string
	dnsServer, hostsAllow string
	mail                  alert.MailSettings
	connect               string

	plan   audit.Plan
	alerts alert.Sender
}

func newAuditCommand() *cobra.Command {
	a := &auditCommand{
		flags: driver.Flags{
			Jobs: 64, Timeout: 30 * time.Second,
			Rate: driver.PerStep[float64]{Steps: map[string]float64{audit.DNS: 200, audit.Ping: 200, audit.SSH: 50}},
		},
		concurrency: driver.PerStep[int]{Steps: map[string]int{audit.SSH: 32}},
	}
	cmd := &cobra.Command{
		Use:   "audit [flags] INVENTORY | HOST...",
		Short: "Check that hosts match an inventory",
		Long: `Check that hosts match an inventory. First these steps confirm who a host is:

  dns       its name resolves, to the inventory's address if there is one
  ping      that address answers ICMP echo
  ssh       a login at that address works, with your ssh configuration
  hostname  the host goes by that name

If they pass, all of these are taken, and each that fails is reported:

  getent    it resolves its own name to that address
  hosts     its /etc/hosts has only the stock lines, its own, and --hosts-allow
  and each --check.

INVENTORY is a file, or - for stdin: a list of names or addresses, lines of
"ADDRESS NAME", a table with a header, or an Ansible inventory (INI, YAML, JSON
or a directory). Names may have ranges, as in web[01-20] or web[01:20].

For mail that needs a login, set ` + smtpPasswordVariable + `, and
` + smtpUserVariable + ` if the user is not --mail-from.`,
		Example: `  bossworker audit hosts.csv
  bossworker audit 'web[01-20].example.com' db1.example.com
  bossworker audit production.ini --limit 'webservers,!web07'
  bossworker audit hosts.csv --check 'ntp=chronyc waitsync 1' --report audit.html
  bossworker audit hosts.csv --fail-fast --mail-to ops@example.com
  bossworker audit --inventory-command ./list-hosts --every 10m --alert-command ./page`,
		Args: a.takeArguments,
		RunE: func(*cobra.Command, []string) error {
			if a.connect != "" {
				return login.Connect(a.connect)
			}
			return a.run()
		},
	}
	a.register(cmd.Flags())
	return cmd
}

func (a *auditCommand) register(fs *pflag.FlagSet) {
	fs.SortFlags = false
	driver.Group(fs, "Hosts and steps", func() {
		fs.StringVar(&a.source.Command, "inventory-command", "", "read the inventory from the output of this shell `COMMAND`")
		fs.StringArrayVarP(&a.limit, "limit", "l", nil, "audit only the groups or hosts that match these `PATTERNS`, as in 'web*,&prod,!web07'")
		fs.StringSliceVar(&a.steps, "steps", audit.BuiltIn, "take only these `STEPS`")
		fs.StringArrayVar(&a.checks, "check", nil, "a further step, as `NAME=COMMAND`, which must exit with 0 on the host")
		fs.StringVar(&a.dnsServer, "dns-server", "", "ask `HOST[:PORT]`, and not the system's resolver")
		fs.StringVar(&a.hostsAllow, "hosts-allow", "", "a hosts `FILE` of the entries that any host may have")
	})
	driver.Group(fs, "Logins", func() {
		fs.StringVar(&a.plan.Login.ConfigFile, "ssh-config", "", "use this `FILE` as ssh's configuration")
		fs.StringVar(&a.plan.Login.User, "user", "", "log in as `USER` where the inventory names none")
		fs.BoolVar(&a.plan.Login.AcceptNewKeys, "accept-new-host-keys", false, "record the keys of unknown hosts; a changed key still fails")
	})
	driver.Group(fs, "Pace and stopping", func() {
		a.flags.Register(fs, audit.Tasks...)
		fs.Var(a.concurrency.Flag(audit.Tasks...), "concurrency", "at most N hosts in a step at once, as `[STEP=]N`, for "+strings.Join(audit.Tasks, ", "))
		fs.Var(driver.Duration(&a.every), "every", "repeat at this interval of `TIME`, reading the inventory anew")
	})
	a.logFlags.Register(fs)
	driver.Regroup(fs, "Output", "keep-order", "json", "report", "quiet", "joblog", "resume")
	driver.Group(fs, "Alerts", func() {
		fs.StringArrayVar(&a.mail.To, "mail-to", nil, "mail the alert to this `ADDRESS`")
		fs.StringVar(&a.mail.From, "mail-from", "", "the alert's sender `ADDRESS` (default bossworker@ this machine)")
		fs.StringVar(&a.mail.Server, "smtp", "", "the mail server's `HOST:PORT` (default localhost:25)")
		fs.StringVar(&a.alerts.Command, "alert-command", "", "run this shell `COMMAND` with the alert on its stdin")
	})
	fs.StringVar(&a.connect, connectFlag, "", "")
	fs.Lookup(connectFlag).Hidden = true

	fs.Lookup("jobs").Usage = "audit `N` hosts at once"
	fs.Lookup("attempts").Usage = "try a failed step up to `N` times, but never a login that was refused"
	fs.Lookup("timeout").Usage = "give each step this `TIME`: 1.5 (seconds) or 1m30s"
	fs.Lookup("json").Usage = "print one JSON object a line for every host"
	fs.Lookup("joblog").Usage = "record each finished host in `FILE`"
	fs.Lookup("resume").Usage = "skip the hosts that passed according to --joblog"
}

func (a *auditCommand) takeArguments(_ *cobra.Command, args []string) (err error) {
	switch {
	case a.connect != "":
		return nil
	case (len(args) == 0) == (a.source.Command == ""):
		return errors.New("audit takes one inventory: a file, - for stdin, a list of hosts, or --inventory-command")
	case a.every > 0 && a.logFlags.Resume:
		return errors.New("--every and --resume do not go together: a host that passed once would never be checked again")
	case len(args) > 0:
		a.source, err = inventory.FromArguments(args)
	}
	if a.source.Path == "-" && a.every > 0 {
		return errors.New("--every cannot read stdin again; give a file or --inventory-command")
	}
	return cmp.Or(err, a.logFlags.Check())
}

func (a *auditCommand) run() error {
	if err := a.prepareAlerts(); err != nil {
		return err
	}
	if err := a.preparePlan(); err != nil {
		return a.couldNotRun(err)
	}
	session, err := driver.Open(&a.flags, driver.PoolConfig{Workers: audit.Workers, Locals: []client.LocalConfig{a.plan.ForWorkers()}})
	if err != nil {
		return a.couldNotRun(err)
	}
	defer session.Close()
	a.alerts.Output = session.Stderr()
	return a.runRounds(session)
}

func (a *auditCommand) prepareAlerts() (err error) {
	a.alerts.Output = os.Stderr
	a.mail.User, a.mail.Password = os.Getenv(smtpUserVariable), os.Getenv(smtpPasswordVariable)
	// Neither ssh nor the user's commands have any need of it.
	if err := os.Unsetenv(smtpPasswordVariable); err != nil {
		return err
	}
	if len(a.mail.To) > 0 {
		a.alerts.Mail, err = alert.NewMail(a.mail)
	} else if a.mail.From != "" || a.mail.Server != "" {
		err = errors.New("--mail-from and --smtp need --mail-to")
	}
	return err
}

func (a *auditCommand) preparePlan() (err error) {
	a.plan.Timeout, a.plan.FailFast = a.flags.Timeout, a.flags.FailFast
	program, err := os.Executable()
	if err != nil {
		return err
	}
	a.plan.Login.Connector = []string{program, "audit", "--" + connectFlag}
	if err := a.plan.SetSteps(a.steps, a.checks); err != nil {
		return err
	}
	if err := inventory.CheckUser(a.plan.Login.User); err != nil {
		return fmt.Errorf("--user: %w", err)
	}
	if info, err := os.Stat(a.source.Path); err == nil && a.every > 0 && info.Mode()&os.ModeNamedPipe != 0 {
		return fmt.Errorf("--every cannot read the pipe %s again; give a file or --inventory-command", a.source.Path)
	}
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(a.flags.Timeout, time.Minute))
	defer cancel()
	a.plan.Resolver, err = probe.NewResolver(ctx, a.dnsServer)
	if err != nil {
		return fmt.Errorf("--dns-server: %w", err)
	}
	if a.hostsAllow == "" {
		return nil
	}
	text, name, err := inventory.ReadFile(a.hostsAllow)
	if err != nil {
		return err
	}
	a.plan.Allowed, err = audit.ParseEntries(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}
