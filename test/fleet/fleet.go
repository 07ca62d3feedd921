// Package fleet plays many hosts on one machine, for tests and benchmarks of the audit.
//
// It runs a real dnsmasq and sshd, inside network, mount and process namespaces
// of its own: no packet can leave, and nothing outlives the program. One sshd
// serves every address. Its forced command enters a hostname and mount namespace
// chosen by the address that was dialled.
package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// Addresses with a role. The NoPing addresses serve ssh but drop ICMP.
const (
	Domain      = "fleet.test"
	Gate        = "gate." + Domain // a jump host
	GateAddress = "127.0.0.3"
	NoPing      = "127.9.0.0/16"
	// MailAddress is this machine's, but is not loopback, so mail to it needs TLS.
	MailAddress = "fd00::25"
)

// DeployUser can log in only with DeployKey, a file in the fleet's directory that ssh does not try by itself.
const (
	DeployUser = "deploy"
	DeployKey  = "deploy_key"
)

const insideVariable = "BOSSWORKER_INSIDE_FLEET"

// Host is one host. Unless its faults are set, it is healthy.
type Host struct {
	Name, Address string

	InDNS      string // another address for DNS to give, or "none"
	Hostname   string // another name for it to go by
	HostsLines string // lines for its hosts file, in place of its own entry
	Key        string // "changed", "unknown", known only "by address", or "certified" by an authority known on port 2222
	Login      string // shell code that runs before each command
}

// Healthy returns n hosts without faults, web0001 and onward.
func Healthy(n int) []Host {
	hosts := make([]Host, n)
	for i := range hosts {
		hosts[i] = Host{Name: fmt.Sprintf("web%04d.%s", i+1, Domain), Address: fmt.Sprintf("127.1.%d.%d", i/250, i%250+1)}
	}
	return hosts
}

// Inventory lists the hosts as CSV.
func Inventory(hosts []Host) string {
	var csv strings.Builder
	csv.WriteString("name,address\n")
	for _, h := range hosts {
		csv.WriteString(h.Name + "," + h.Address + "\n")
	}
	return csv.String()
}

// Available says why no fleet can be started here, if so.
func Available() error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("a fleet needs root on Linux")
	}
	for _, program := range []string{"unshare", "mount", "ip", "dnsmasq", "sshd", "ssh", "ssh-keygen", "getent"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("a fleet needs %s", program)
		}
	}
	if out, err := Isolated("true").CombinedOutput(); err != nil {
		return fmt.Errorf("a fleet needs namespaces: %w: %s", err, out)
	}
	return nil
}

// Isolated returns a command that runs in new namespaces, where it may call Start.
func Isolated(program string, args ...string) *exec.Cmd {
	// The shell stays as process 1, to reap orphans.
	cmd := exec.Command("unshare", append([]string{
		"--net", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "-c", `"$@"; exit`, "sh", program,
	}, args...)...)
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	return cmd
}

// Inside reports whether this process was started by Isolated.
func Inside() bool { return os.Getenv(insideVariable) != "" }

// Fleet is a running fleet. Root's home is Dir, with a key and known_hosts that fit.
type Fleet struct {
	Dir string
	// DNS and SSH are the servers' logs. A host may add to SSH by writing to $FLEET_LOG.
	DNS, SSH *Log
}

// Start sets the hosts up in dir. The servers run until the namespace ends.
func Start(dir string, hosts []Host) (*Fleet, error) {
	// Never touch the real machine's mounts and routes.
	if cmdline, _ := os.ReadFile("/proc/1/cmdline"); !Inside() || !strings.Contains(string(cmdline), `"$@"; exit`) {
		return nil, errors.New("fleet.Start works only under fleet.Isolated")
	}
	f := &Fleet{Dir: dir}
	if err := f.shell(makeKeys); err != nil {
		return nil, err
	}
	if err := f.write(hosts); err != nil {
		return nil, err
	}
	script := enterMachine
	for _, h := range hosts {
		if netip.MustParseAddr(h.Address).Is6() {
			script += "ip address replace " + h.Address + " dev lo nodad\n"
		}
	}
	if err := f.shell(script); err != nil {
		return nil, err
	}
	var err error
	f.DNS, err = f.serve("dnsmasq", dir+"/zone", "-d", "-C", dir+"/dnsmasq.conf")
	if err != nil {
		return nil, err
	}
	f.SSH, err = f.serve("sshd", "Server listening on :: ", "-D", "-e", "-f", dir+"/sshd_config")
	return f, err
}

func (f *Fleet) shell(script string) error {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = f.Dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("setting up the fleet: %w: %s", err, out)
	}
	return nil
}

// serve starts a server that logs to a named pipe, and waits for its line that says it is ready.
func (f *Fleet) serve(name, ready string, args ...string) (*Log, error) {
	program, err := exec.LookPath(name) // sshd insists on its full path
	if err != nil {
		return nil, err
	}
	pipe, err := os.OpenFile(filepath.Join(f.Dir, name+".log"), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	writer, err := os.OpenFile(pipe.Name(), os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	cmd := exec.Command(program, args...)
	cmd.Stderr = writer
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	log := follow(pipe)
	_, err = log.Await(ready, 1)
	return log, err
}

func (f *Fleet) write(hosts []Host) error {
	key, keyErr := os.ReadFile(f.Dir + "/host_key.pub")
	otherKey, otherErr := os.ReadFile(f.Dir + "/.ssh/id_ed25519.pub")
	authority, authorityErr := os.ReadFile(f.Dir + "/authority.pub")
	if err := errors.Join(keyErr, otherErr, authorityErr); err != nil {
		return err
	}
	files := map[string]string{}
	for name, text := range fixedFiles {
		files[name] = strings.ReplaceAll(text, "DIR", f.Dir)
	}
	var zone, known strings.Builder
	principals := "nobody"
	for _, h := range append([]Host{{Name: Gate, Address: GateAddress}}, hosts...) {
		if h.InDNS != "none" {
			fmt.Fprintln(&zone, cmp.Or(h.InDNS, h.Address), h.Name)
		}
		switch h.Key {
		case "":
			fmt.Fprintf(&known, "%s,[%[1]s]:2222 %s", h.Name, key)
		case "by address":
			fmt.Fprintf(&known, "%s %s", h.Address, key)
		case "certified":
			fmt.Fprintf(&known, "@cert-authority [%s]:2222 %s", h.Name, authority)
			principals += "," + h.Name
		case "changed":
			fmt.Fprintf(&known, "%s %s", h.Name, otherKey)
		}
		short, _, _ := strings.Cut(h.Name, ".")
		files["hosts/"+h.Address] = stockHosts + cmp.Or(h.HostsLines, h.Address+" "+h.Name+" "+short) + "\n"
		files["logins/"+h.Address] = "echo " + cmp.Or(h.Hostname, short) + " >/proc/sys/kernel/hostname\n" + h.Login + "\n"
	}
	files["zone"], files[".ssh/known_hosts"] = zone.String(), known.String()
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(f.Dir, name), []byte(text), 0o644); err != nil {
			return err
		}
	}
	return f.shell("ssh-keygen -q -s authority -I fleet -h -n " + principals + " host_key.pub")
}
