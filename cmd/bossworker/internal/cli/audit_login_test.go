package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/test/fleet"
	"github.com/bossworker/bossworker/test/testproc"
)

// loginHosts are healthy, and each is known to ssh in a way of its own.
var loginHosts = []fleet.Host{
	{Name: "certified.fleet.test", Address: "127.4.0.1", Key: "certified"},
	{Name: "numbered.fleet.test", Address: "127.4.0.2", Key: "by address"},
	{Name: "keyed.fleet.test", Address: "127.4.0.3"},
	{Name: "internal.fleet.test", Address: "127.4.0.4"},
}

func testLogsInWherePlainSSHDoes(t *testing.T, f *fleet.Fleet) {
	if err := os.Symlink(filepath.Join(f.Dir, fleet.DeployKey), f.Dir+"/.ssh/keyed.fleet.test.key"); err != nil {
		t.Fatal(err)
	}
	const asDeployUser = "\n User " + fleet.DeployUser + "\n IdentityFile "
	for name, test := range map[string]struct{ config, plain, row string }{
		"a certificate on another port": {"", "-p 2222 certified.fleet.test", "certified.fleet.test,127.4.0.1,2222"},
		"that behind a jump host":       {"", "-J gate.fleet.test -p 2222 certified.fleet.test", "certified.fleet.test,127.4.0.1,2222,gate.fleet.test"},
		"a key under the address":       {"", "127.4.0.2", "numbered.fleet.test,127.4.0.2"},
		"that on another port":          {"", "-p 2222 127.4.0.2", "numbered.fleet.test,127.4.0.2,2222"},
		"a key stored without the port": {"Host n\n HostName 127.4.0.2\n Port 2222", "n", "n,127.4.0.2"},
		"the name in IdentityFile":      {"Host *.test" + asDeployUser + "~/.ssh/%h.key", "keyed.fleet.test", "keyed.fleet.test,127.4.0.3"},
		"Match host":                    {"Match host keyed.*" + asDeployUser + "~/" + fleet.DeployKey, "keyed.fleet.test", "keyed.fleet.test,127.4.0.3"},
		"a canonical name":              {"CanonicalizeHostname yes\nCanonicalDomains fleet.test", "keyed", "keyed,127.4.0.3"},
	} {
		config := saved(t, test.config+"\n")
		plain := exec.Command("ssh", append([]string{"-F", config, "-o", "BatchMode=yes"}, strings.Fields(test.plain+" echo $USER")...)...)
		user, err := plain.Output()
		if err != nil {
			t.Fatalf("%s: plain ssh failed: %v", name, err)
		}
		t.Log(name)
		runAudit(t, 0, "name,ip,port,jump\n"+test.row+"\n", "--steps", "ssh", "--ssh-config", config, "--check", "user=test $USER = "+string(user))
	}

	// Whichever way ssh takes, it goes to the inventory's address, and not to the name's.
	stdout, _ := runAudit(t, 1, "name,ip,port\nkeyed.fleet.test,127.4.0.4,2222\ninternal.fleet.test,127.4.0.3,22\n", "--steps", "hostname")
	wantIn(t, stdout, "expected keyed.fleet.test, found internal", "expected internal.fleet.test, found keyed")
}

func testHostsWithoutAddresses(t *testing.T, f *fleet.Fleet) {
	stdout, _ := runAudit(t, 1, "web[0001-0002].fleet.test\nsix.fleet.test\ndebian.fleet.test\n127.4.0.2\nnodns.fleet.test\n", "--json", "-k")
	var got []string
	for _, line := range hostLines(stdout) {
		got = append(got, line.Address+" "+line.Status+" "+line.Error)
	}
	const want = "127.1.0.1 ok |127.1.0.2 ok |fd00::6 ok |127.3.0.2 ok |127.4.0.2 ok | failed dns: the name has no address"
	if strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
	// Without the dns step, ping looks the name up, or else ssh or the jump host does.
	runAudit(t, 0, "plain.fleet.test\n", "--steps", "ping")
	runAudit(t, 0, "name,jump\nplain.fleet.test\ninternal.fleet.test,gate.fleet.test\n", "--steps", "hostname,getent,hosts")
	must(f.SSH.Await("on "+fleet.GateAddress+" port 22", 1))
}

func testAnsibleInventory(t *testing.T, f *fleet.Fleet) {
	testproc.Need(t, "ansible-inventory")
	t.Setenv("HOME", f.Dir)
	stdout, _ := runAudit(t, 1, `[web]
web[0001:0002].fleet.test
[other]
db ansible_host=plain.fleet.test ansible_port=23 ansible_ssh_port=2222
numbered ansible_host=127.4.0.2
keyed.fleet.test ansible_user=deploy ansible_ssh_private_key_file=~/deploy_key
internal.fleet.test ansible_ssh_args='-o ProxyJump=gate.fleet.test'
windows ansible_connection=winrm
`, "--limit", "all:!web0002*")
	wantIn(t, stdout, "  windows\n    | ansible_connection: the audit logs in with ssh",
		"ok (5 hosts)\n  db internal.fleet.test keyed.fleet.test numbered web0001.fleet.test\n")
	for _, event := range []string{"on 127.3.0.1 port 2222", "on " + fleet.GateAddress + " port 22", "Accepted publickey for deploy"} {
		must(f.SSH.Await(event, 1))
	}
}
