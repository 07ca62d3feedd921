package inventory

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

// read is Source.Read for a text that does not need Ansible.
func read(contents string) ([]Host, error) {
	text, err := readText(strings.NewReader(contents), "inventory")
	if err != nil {
		return nil, err
	}
	inventory, err := parse(text, "inventory")
	inventory, err = finish(inventory, err, "inventory")
	return inventory.Hosts, err
}

// brief writes hosts as "NAME>TARGET=ADDRESS LOGIN via HOP skip STEPS (FLAW)", leaving out what is zero.
func brief(hosts []Host) string {
	var lines []string
	for _, h := range hosts {
		line := h.Name
		if h.Target != "" && h.Target != h.Address.String() {
			line += ">" + h.Target
		}
		if h.Address.IsValid() {
			line += "=" + h.Address.String()
		}
		line += briefLogin(h.Login)
		for _, hop := range h.Jump {
			line += " via " + hop.Host + briefLogin(hop.Login)
		}
		if h.Skip != nil {
			line += fmt.Sprint(" skip ", h.Skip)
		}
		for _, flaw := range h.Flaws {
			line += " (" + flaw.Text + ")"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
}

func briefLogin(l Login) (s string) {
	if l.User != "" {
		s += " " + l.User + "@"
	}
	if l.Port != 0 {
		s += fmt.Sprint(" :", l.Port)
	}
	if l.KeyFiles != nil {
		s += fmt.Sprint(" keys ", l.KeyFiles)
	}
	if l.IdentitiesOnly {
		s += " only"
	}
	return s
}

const twoHosts = "a=10.0.0.1; b=10.0.0.2"

var readable = map[string]struct{ text, want string }{
	"csv":             {"name,address\na,10.0.0.1\nb,10.0.0.2\n", twoHosts},
	"excel":           {"\ufeffsep=;\r\nServers;\r\n;\r\n\"Host Name\";IP Address \r\na ; 10.0.0.1\r\n;\r\nb;10.0.0.2", twoHosts},
	"utf-16":          {"\xff\xfe1\x00.\x001\x00.\x001\x00.\x001\x00 \x00a\x00", "a=1.1.1.1"},
	"tsv with gaps":   {"rack\tip\tfqdn\n\t10.0.0.1\ta.\nleft\t10.0.0.2\tb\n", twoHosts},
	"psql":            {" name |    inet\n------+------\n a    | 10.0.0.1/24\n b    | 10.0.0.2/32\n(2 rows)\n", twoHosts},
	"markdown":        {"```\n| Host | IP |\n|---|---|\n| a | 10.0.0.1 |\n| b | 10.0.0.2 |\n```\n", twoHosts},
	"best heading":    {"name,address,hostname,ip\nMail,1 High St,a,10.0.0.1\nWeb,,b,10.0.0.2\n", twoHosts},
	"comments":        {"#name,ip\na,10.0.0.1\n#c,10.0.0.3\nname,ip\nb,10.0.0.2\n", twoHosts},
	"numbered rows":   {"id,name,ip\n#1,a,10.0.0.1\n# a remark\n#2,b,10.0.0.2\n", twoHosts},
	"hash column":     {"#,name,ip\n1,a,10.0.0.1\n# say \"no\", twice, thrice, again\n2,b,10.0.0.2\n", twoHosts},
	"notes on lines":  {"name,ip,notes\na,10.0.0.1,\"was\n10.9.9.9\"\nb,10.0.0.2,\n", twoHosts},
	"exact repeat":    {"name,ip\na,10.0.0.1\nA,10.0.0.1\nb,10.0.0.2\n", twoHosts},
	"no header":       {"a,10.0.0.1\nb,10.0.0.2\n", twoHosts},
	"aligned columns": {"NAME  IP\na     10.0.0.1\nb     10.0.0.2\n", twoHosts},
	"hosts file": {
		"# ip\tname\n127.0.0.1 localhost\nff02::1 ip6-allnodes\n10.0.0.1\ta mail # old\n\n10.0.0.2 b\n", twoHosts,
	},
	"names":               {"# ours\na\n\nb.test. # old\n", "a; b.test"},
	"a host, no heading":  {"server\nnode\n", "server; node"},
	"titled names":        {"Our servers\n\nHost name\na\nb\n", "a; b"},
	"exported names":      {"Hostname,\n\"a\",\n,\nb,\n", "a; b"},
	"addresses":           {"IP\n10.0.0.1 10.0.0.2\n[fd00::1]\n", "10.0.0.1=10.0.0.1; 10.0.0.2=10.0.0.2; fd00::1=fd00::1"},
	"names on one line":   {"a1 a2,b.test\n", "a1; a2; b.test"},
	"user and port":       {"me@a:2\n10.0.0.1:3\n[fd00::1]:4\nb[1:2]:5\n", "a me@ :2; 10.0.0.1=10.0.0.1 :3; fd00::1=fd00::1 :4; b1 :5; b2 :5"},
	"ranges":              {"web[08-10].test\n10.0.0.[1,3]\n", "web08.test; web09.test; web10.test; 10.0.0.1=10.0.0.1; 10.0.0.3=10.0.0.3"},
	"paired ranges":       {"name,ip\n[a:b],10.0.0.[1-2]\n", twoHosts},
	"names and ports":     {"Host;Port\na;2\nb\n", "a :2; b"},
	"addresses and users": {"ip,user\n10.0.0.1,me\n", "10.0.0.1=10.0.0.1 me@"},
	"an empty address":    {"name,ip\na,\nb,10.0.0.2\nb,\n", "a; b=10.0.0.2"},
	"dual stack":          {"name,ipv4,ipv6\na,10.0.0.1,[fd00::1]\nb,,fd00::2\n", "a=10.0.0.1; a=fd00::1; b=fd00::2"},
	"international":       {"10.0.0.1 bücher.example\n", "xn--bcher-kva.example=10.0.0.1"},
	"shared address":      {"name,ip,port\na,10.0.0.1,2201\nb,10.0.0.1,2202.0\n", "a=10.0.0.1 :2201; b=10.0.0.1 :2202"},
	"optional columns": {
		"name,ip,SSH port,User,Jump host,Skip\na,10.0.0.1,22,ops,\"me@gate:2,[fd00::1]:3\",\"{Ping,dns}\"\nb,10.0.0.2,\\N\n",
		"a=10.0.0.1 ops@ :22 via gate me@ :2 via fd00::1 :3 skip [dns ping]; b=10.0.0.2",
	},
	"ansible": {
		`{"_meta": {"hostvars": {"localhost": {"ansible_connection": "local"},
		  "b": {"ansible_host": {"__ansible_unsafe": "10.0.0.2"}, "ansible_ssh_common_args": "-o ProxyCommand=\"ssh -W %h:%p -q me@gate\""},
		  "a": {"ansible_host": "10.0.0.1", "ansible_port": 2222, "audit_skip": ["ping"], "ansible_ssh_extra_args": "-J gate"}}},
		  "all": {"children": ["web"]}, "web": {"hosts": ["a", "b", "10.0.0.3"]}}`,
		"10.0.0.3=10.0.0.3; a=10.0.0.1 :2222 via gate skip [ping]; b=10.0.0.2 via gate me@",
	},
	"ansible group variables": {
		`{"all": {"vars": {"ansible_user": "all", "ansible_port": 1}}, "z": {"children": ["a"], "vars": {"ansible_user": "parent"}},
		  "a": {"hosts": ["10.0.0.1"], "children": [], "vars": {"ansible_user": "child"}}, "short": ["10.0.0.2"]}`,
		"10.0.0.1=10.0.0.1 child@ :1; 10.0.0.2=10.0.0.2 all@ :1",
	},
}

func TestRead(t *testing.T) {
	for name, c := range readable {
		hosts, err := read(c.text)
		if got := brief(hosts); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

// flawed gives, for an inventory, the beginning of what is read. It always ends with the healthy host z.
var flawed = map[string]string{
	"x\n\nname,ip\na,10.0.0.256\n":        `a (line 4: "10.0.0.256" is not an IP address)`,
	"name,ip\na,010.0.0.1\n":              `a (line 2: the address "010.0.0.1" has leading zeros`,
	"name,ip\n,10.0.0.1\n":                "(line 2)=10.0.0.1 (line 2: the name is missing)",
	"name,ip\na,10.0.0.0/24\n":            "a (line 2: 10.0.0.0/24 is a network",
	"10.0.0.0/24\n":                       "10.0.0.0/24 (line 1: 10.0.0.0/24 is a network",
	"name,ip\na,0.0.0.0\n":                "a (line 2: 0.0.0.0 is not the address of one host)",
	"name,ip\na,fe80::1%$(id)\n":          `a (line 2: "fe80::1%$(id)" is not an IP address)`,
	"name,ip\n-oProxyCommand=x\x1b,\n":    `-oProxyCommand=x\x1b (line 2: "-oProxyCommand=x\x1b" is not a host name)`,
	"name,ip\na;id,\n":                    `a;id (line 2: "a;id" is not a host name)`,
	"name,ip,user\na,,-l\n":               `a (line 2: "-l" is not a user name)`,
	"name,ip,jump\na,,`id`\n":             "a (line 2: \"`id`\" is not a jump host",
	"name,ip,port\na,,70000\n":            `a (line 2: "70000" is not a port)`,
	"name;ip;port\na;;22.000\n":           `a (line 2: "22.000" is not a port)`,
	"name,ip,skip\na,10.0.0.1,ping,dns\n": "a (line 2: the row has 4 cells, but the header has 3)",
	"name,ip\na[1-3],10.0.0.1\n":          "a[1-3] (line 2: the names count 3, and the addresses 1)",
	"name,ip,user\na,::2,x\na,::2,y\n":    "a=::2 x@ (line 3: the port, user, jump host or steps to skip differ from those on line 2)",
	"10.0.0.1 a\n10.0.0.2 A\n":            "a=10.0.0.1 (line 2: the address is 10.0.0.2, but 10.0.0.1 on line 1)",
	"10.0.0 b\n":                          `b (line 1: "10.0.0" is not an IP address)`,
	"a[3-1]\n":                            `a[3-1] (line 1: the range in "a[3-1]": 3 comes after 1)`,
	"a\nb was moved\n":                    `a; (line 2) (line 2: "b was moved" is neither a host`,
	"a,10.0.0.1,22\n":                     "(line 1) (line 1: more than two columns need a header",
	"10.0.0.1 a\n10.0.0.1 b\n": "a=10.0.0.1 (line 1: 10.0.0.1 is also the address of b (line 2)); " +
		"b=10.0.0.1 (line 2: 10.0.0.1 is also the address of a (line 1))",
}

func TestAFlawCostsOnlyItsOwnHosts(t *testing.T) {
	for text, want := range flawed {
		hosts, err := read(text + "z\n")
		if got := brief(hosts); err != nil || !strings.HasPrefix(got, want) || !strings.HasSuffix(got, "); z") {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

var refused = map[string]string{
	"":                                  "no hosts",
	"name,ip\n\n":                       "no hosts",
	`{"_meta": {"hostvars": {}}}`:       "no hosts",
	"name,ip,ip\na,10.0.0.1,10.0.0.2":   `two columns are headed "ip"`,
	"name,where\na,10.0.0.1\n":          `line 1: the column "where" holds addresses`,
	"a,10.0.0.1,22\n":                   "need a header",
	"{\n\"web\": [,]}":                  "line 2: bad JSON",
	"PK\x03\x04":                        "save the sheet as CSV",
	"name,ip,x\na,::2,\"open\nb,::3,\n": "line 2 is not valid CSV",
	"a[1-1000]b[1-1000]":                "line 1: there are more than 250000 hosts",
	"a[1-999999999999999999]":           "line 1: there are more than 250000 hosts",
}

func TestRefusals(t *testing.T) {
	for text, want := range refused {
		if hosts, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v; want an error with %q", text, brief(hosts), err, want)
		}
	}
}

func TestWhatIsNoInventoryIsRefusedEarly(t *testing.T) {
	const nearlyAll = "a[1-249999]\n"
	for text, want := range map[string]string{
		nearlyAll + "b\nc\n":                    "line 3: there are more than 250000 hosts",
		"name,ip\n" + nearlyAll + "b\nc\n":      "line 4: there are more than 250000 hosts",
		strings.Repeat("some prose\n", 100_000): `line 1: "some prose" is neither`,
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestLayoutChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfNDistinct(rapid.StringMatching(`[a-z][a-z0-9-]{0,8}(\.[a-z]{2,3})?`), 1, 9, rapid.ID).Draw(t, "names")
		separator := rapid.SampledFrom([]string{",", ";", "\t", "|", ", "}).Draw(t, "separator")
		end := rapid.SampledFrom([]string{"\n", "\r\n", "\r", "\n\n"}).Draw(t, "line end")
		quote := rapid.SampledFrom([]string{"", `"`}).Draw(t, "quote")
		order := rapid.Permutation([]int{0, 1, 2}).Draw(t, "columns")
		text := rapid.SampledFrom([]string{"", "\ufeff", "Our servers" + end}).Draw(t, "start")
		row := func(cells ...string) {
			text += quote + strings.Join([]string{cells[order[0]], cells[order[1]], cells[order[2]]}, quote+separator+quote) + quote + end
		}
		row("Hostname", "IP", "Remarks")
		var want []Host
		for i, name := range names {
			want = append(want, Host{Name: name, Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)})})
			row(name, want[i].Address.String(), "")
		}
		got, err := read(text)
		if err != nil || brief(got) != brief(want) {
			t.Fatalf("%q: got %q, %v", text, brief(got), err)
		}
	})
}

// FuzzRead checks that nothing that is accepted means anything to ssh or a shell.
func FuzzRead(f *testing.F) {
	for _, c := range readable {
		f.Add(c.text)
	}
	for text := range refused {
		f.Add(text)
	}
	for text := range flawed {
		f.Add(text)
	}
	for vars := range ansibleVariables {
		f.Add(withVariables(vars))
	}
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _ := read(text)
		for _, h := range hosts {
			if slices.ContainsFunc(h.Flaws, func(f Flaw) bool { return !f.LoginOnly }) {
				continue // nothing is done with it
			}
			words := append([]string{h.Target}, h.Aliases...)
			if h.Address.IsValid() {
				words = append(words, h.Address.String())
			}
			for _, hop := range append(h.Jump, Hop{h.Name, h.Login}) {
				words = append(words, hop.Host, hop.Login.User)
				if strings.ContainsAny(strings.Join(hop.Login.KeyFiles, ""), "\"\\$\n") {
					t.Fatalf("accepted the key files %q", hop.Login.KeyFiles)
				}
			}
			for _, word := range words {
				if strings.HasPrefix(word, "-") || strings.ContainsAny(word, " \t\n\x00\x1b'\"`$;&|<>(){}*?!#~=") {
					t.Fatalf("accepted %q", word)
				}
			}
		}
	})
}
