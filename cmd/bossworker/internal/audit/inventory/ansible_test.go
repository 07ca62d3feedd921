package inventory

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/test/testproc"
)

func withVariables(vars string) string { return `{"_meta": {"hostvars": {"a": {` + vars + `}}}}` }

// ansibleVariables gives the beginning of what is read for a host "a" with these variables.
var ansibleVariables = map[string]string{
	``:                         "a",
	`"ansible_host": "b.test"`: "a>b.test",
	`"ansible_host": "b.test", "audit_address": "10.0.0.1"`:                                              "a>b.test=10.0.0.1",
	`"ansible_host": "{{ lookup('x') }}", "audit_address": "10.0.0.1"`:                                   "a=10.0.0.1",
	`"ansible_host": "{{inventory_hostname}}.{{ zone }}", "zone": "test"`:                                "a>a.test",
	`"ansible_connection": "ansible.builtin.ssh", "ansible_ssh_port": null`:                              "a",
	`"ansible_ssh_args": "-C -o ControlMaster=auto -oProxyJump=me@gate -qt"`:                             "a via gate me@",
	`"ansible_ssh_extra_args": "-o StrictHostKeyChecking=no -o 'IdentitiesOnly yes' -i 'my key'"`:        "a keys [my key] only",
	`"ansible_ssh_common_args": "-o ProxyCommand='ssh -i k -p 2 -o User=me -J outer -W [%h]:%p gate'"`:   "a via outer via gate me@ :2 keys [k]",
	`"ansible_ssh_common_args": "-o ProxyCommand='nc %h %p'", "audit_jump": "none"`:                      "a",
	`"ansible_ssh_common_args": "-o Ciphers=x", "ansible_password": "secret", "audit_ssh_args": "-l me"`: "a me@",

	`"ansible_host": "10.0.0.256"`:                                       `a (ansible_host: "10.0.0.256" is neither`,
	`"ansible_host": "-oProxyCommand=x"`:                                 `a (ansible_host: "-oProxyCommand=x" is neither`,
	`"ansible_user": "{{ who }}"`:                                        `a (ansible_user: the audit cannot evaluate the template "{{ who }}"`,
	`"ansible_user": "{{ ansible_user }}"`:                               "a (ansible_user: the audit cannot evaluate",
	`"ansible_user": "{{ u }}", "u": {"__ansible_vault": "$ANSIBLE"}`:    "a (ansible_user: the value is encrypted",
	`"ansible_ssh_pass": "secret"`:                                       "a (ansible_ssh_pass: the audit never sends a password",
	`"ansible_ssh_executable": "./wrapper"`:                              "a (ansible_ssh_executable: the audit never runs",
	`"ansible_connection": "docker"`:                                     "a (ansible_connection: the audit logs in with ssh",
	`"ansible_private_key_file": "k\" ${HOME}"`:                          "a (ansible_private_key_file: ",
	`"ansible_ssh_args": "-o LocalCommand=x"`:                            `a (ansible_ssh_args: the audit cannot honour "-o LocalCommand"`,
	`"ansible_ssh_args": "other-host"`:                                   `a (ansible_ssh_args: the audit cannot honour "other-host"`,
	`"ansible_ssh_args": "-o 'open"`:                                     "a (ansible_ssh_args: cannot split",
	`"ansible_ssh_common_args": "-o ProxyCommand='nc %h %p'"`:            "a (ansible_ssh_common_args: the ProxyCommand is more than a jump host",
	`"ansible_ssh_common_args": "-o ProxyCommand='ssh gate nc %h %p'"`:   "a (ansible_ssh_common_args: the ProxyCommand is more than a jump host",
	`"ansible_ssh_common_args": "-o ProxyCommand='ssh -W %h:%p gate;x'"`: "a (ansible_ssh_common_args: the ProxyCommand is more than a jump host",
}

func TestAnsibleVariables(t *testing.T) {
	for vars, want := range ansibleVariables {
		hosts, err := read(withVariables(vars))
		got := brief(hosts)
		if err != nil || strings.Contains(got, "secret") || got != want && (!strings.Contains(want, "(") || !strings.HasPrefix(got, want)) {
			t.Errorf("%s: got %s, %v; want %s", vars, got, err, want)
		}
	}
}

// inDirectory writes files, and makes their directory the current one and Ansible's home.
func inDirectory(t *testing.T, files map[string]string) {
	t.Helper()
	testproc.Need(t, "ansible-inventory")
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("HOME", dir)
	for name, text := range files {
		if err := cmp.Or(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAnsibleReadsItsOwnFormats(t *testing.T) {
	inDirectory(t, map[string]string{
		"prod/web":                "[web]\nweb[1:2]:2222\n",
		"prod/db.yml":             "db:\n  hosts:\n    db1: {ansible_host: 10.0.0.1}\n",
		"prod/group_vars/web.yml": "ansible_user: www\n",
		"plain/hosts":             "a\n",
		"plain/host_vars/a.yml":   "ansible_port: 2\n",
		"odd":                     "all:\n  hosts:\n    a:\n  host:\n    b:\n",
		"broken/good":             "[web]\nweb1\n",
		"broken/bad":              "[db\ndb1\n",
	})
	t.Setenv("LC_ALL", "C") // in which Ansible would not start
	for _, test := range []struct {
		source Source
		want   string
	}{
		{Source{Path: "prod"}, "db1=10.0.0.1; web1 www@ :2222; web2 www@ :2222 <nil>"},
		{Source{Path: "plain/hosts"}, "a :2 <nil>"},
		{Source{Command: "cat odd"}, "a <nil> [WARNING]: Skipping unexpected key (host)"},
		{Source{Path: "broken"}, "Completely failed to parse"},
	} {
		inventory, err := test.source.Read(t.Context())
		if got := fmt.Sprintln(brief(inventory.Hosts), err, inventory.Warnings); !strings.Contains(got, test.want) || (err == nil) != strings.Contains(test.want, "<nil>") {
			t.Errorf("%v: got %s, want %s", test.source, got, test.want)
		}
	}
}

func TestAnsibleFormatsAreRecognised(t *testing.T) {
	for text, want := range map[string]bool{
		"; ours\n[web]\na\n": true, "a\n[all:vars]\nx=1\n": true, "a ansible_host=10.0.0.1\n": true, "---\nall:\n  hosts:\n    a:\n": true,
		"plugin: constructed\n": true, "#!/bin/sh\n": true, `{"all": {"hosts": {"a": null}}}`: true,
		"[fd00::1]\n": false, "Servers:\nhostname\na\n": false, "name,ip,note\na,10.0.0.1,set ansible_user=x\n": false,
	} {
		if _, err := read(text); (err == errNeedsAnsible) != want { //nolint:errorlint // it is never wrapped
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// Ansible logs in to each host through a stand-in that has the real ssh say,
// without connecting, what the command line means.
func TestPrecedenceIsAnsibles(t *testing.T) {
	inDirectory(t, map[string]string{
		"ssh": "#!/bin/sh\nssh -G -F none \"$@\" | awk '{ v[$1] = v[$1] ? v[$1] : $2 } END { print v[\"hostname\"], v[\"user\"], v[\"port\"], v[\"identityfile\"], v[\"proxyjump\"] }' >>logins\n",
		"hosts": `[all]
old ansible_host=new.test ansible_ssh_host=old.test ansible_port=2 ansible_ssh_port=3 ansible_user=new ansible_ssh_user=old ansible_private_key_file=/new ansible_ssh_private_key_file=/old
before ansible_ssh_args='-p 4 -l args -o IdentityFile=/args -o ProxyJump=first' ansible_ssh_common_args='-o ProxyJump=second'
after ansible_ssh_common_args='-o Port=5 -o User=common -o ProxyJump=common' ansible_ssh_extra_args='-o ProxyJump=extra'
filled ansible_host='{{ inventory_hostname }}.test' ansible_user='{{ who }}' who=me
[a]
grouped
[b]
grouped
[a:vars]
ansible_group_priority=2
ansible_user=a
[b:vars]
ansible_user=b
[all:vars]
ansible_port=1
ansible_user=all
ansible_private_key_file=/all
`,
	})
	testproc.Need(t, "ansible", "ssh", "awk")
	if err := os.Chmod("ssh", 0o700); err != nil {
		t.Fatal(err)
	}
	ansible := exec.Command("ansible", "-i", "hosts", "all", "-m", "raw", "-a", "true")
	ansible.Env = append(ansible.Environ(), "ANSIBLE_SSH_EXECUTABLE=./ssh", "LC_ALL=C.UTF-8")
	if out, err := ansible.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	logins, _ := os.ReadFile("logins")
	for _, source := range []Source{{Path: "hosts"}, {Command: "LC_ALL=C.UTF-8 ansible-inventory -i hosts --list --export"}} {
		inventory, err := source.Read(t.Context())
		if err != nil || len(inventory.Hosts) != 5 {
			t.Fatalf("got %s, %v", brief(inventory.Hosts), err)
		}
		for _, h := range inventory.Hosts {
			jump := ""
			if h.Jump != nil {
				jump = h.Jump[0].Host
			}
			if ours := fmt.Sprintln(h.DNSName(), h.Login.User, h.Login.Port, h.Login.KeyFiles[0], jump); !strings.Contains("\n"+string(logins), "\n"+ours) {
				t.Errorf("%v: we log in with %q, and Ansible with\n%s", source, ours, logins)
			}
		}
	}
}
