package inventory

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

func brief(hosts []Host) string {
	var lines []string
	for _, h := range hosts {
		line := h.Name + "=" + h.Address.String()
		if h.Port != 0 || h.User != "" || h.Jump != nil || h.Skip != nil {
			line += fmt.Sprint(" ", h.Port, " ", h.User, " ", h.Jump, h.Skip)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "; ")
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
	"dual stack":     {"name,ipv4,ipv6\na,10.0.0.1,[fd00::1]\nb,,fd00::2\n", "a=10.0.0.1; a=fd00::1; b=fd00::2"},
	"international":  {"10.0.0.1 bücher.example\n", "xn--bcher-kva.example=10.0.0.1"},
	"shared address": {"name,ip,port\na,10.0.0.1,2201\nb,10.0.0.1,2202.0\n", "a=10.0.0.1 2201  [] []; b=10.0.0.1 2202  [] []"},
	"optional columns": {
		"name,ip,SSH port,User,Jump host,Skip\na,10.0.0.1,22,ops,\"me@gate:2,[fd00::1]:3\",\"{Ping,dns}\"\nb,10.0.0.2,\\N\n",
		"a=10.0.0.1 22 ops [{me gate 2} { fd00::1 3}] [dns ping]; b=10.0.0.2",
	},
	"ansible": {
		`{"_meta": {"hostvars": {"localhost": {"ansible_connection": "local"},
		  "b": {"ansible_host": {"__ansible_unsafe": "10.0.0.2"}, "ansible_ssh_common_args": "-o ProxyCommand=\"ssh -W %h:%p -q me@gate\""},
		  "a": {"ansible_host": "10.0.0.1", "ansible_port": 2222, "audit_skip": ["ping"], "ansible_ssh_extra_args": "-J gate"}}},
		  "all": {"children": ["web"]}, "web": {"hosts": ["a", "b", "10.0.0.3"]}}`,
		"10.0.0.3=10.0.0.3; a=10.0.0.1 2222  [{ gate 0}] [ping]; b=10.0.0.2 0  [{me gate 0}] []",
	},
	"ansible group variables": {
		`{"all": {"vars": {"ansible_user": "all", "ansible_port": 1}}, "z": {"children": ["a"], "vars": {"ansible_user": "parent"}},
		  "a": {"hosts": ["10.0.0.1"], "children": [], "vars": {"ansible_user": "child"}}, "short": ["10.0.0.2"]}`,
		"10.0.0.1=10.0.0.1 1 child [] []; 10.0.0.2=10.0.0.2 1 all [] []",
	},
}

func TestRead(t *testing.T) {
	for name, c := range readable {
		hosts, err := Read(strings.NewReader(c.text), "inventory")
		if got := brief(hosts); err != nil || got != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

var refused = map[string]string{
	"":                                   "no hosts",
	"name,ip\n\n":                        "no hosts",
	`{"_meta": {"hostvars": {}}}`:        "no hosts",
	"x\n\nname,ip\na,10.0.0.256\n":       `line 4: a: "10.0.0.256" is not an IP address`,
	"name,ip\na,010.0.0.1\n":             "line 2: a: the address \"010.0.0.1\" has leading zeros",
	"name,ip\na,\n":                      "line 2: a: the address is missing",
	"name,ip\n,10.0.0.1\n":               "line 2: the name is missing",
	"name,ip\na,0.0.0.0\n":               "not the address of one host",
	"name,ip\na,fe80::1%$(id)\n":         "not an IP address",
	"name,ip\n-oProxyCommand=x,10.0.0.1": "is not a host name",
	"name,ip\na;id,10.0.0.1":             "is not a host name",
	"name,ip\nme@a,10.0.0.1":             "is not a host name",
	"name,ip,user\na,10.0.0.1,-l":        "is not a user name",
	"name,ip,jump\na,10.0.0.1,`id`":      "is not a jump host",
	"name,ip,port\na,10.0.0.1,70000":     "is not a port",
	"name;ip;port\na;10.0.0.1;22.000":    "is not a port",
	"name,ip,skip\na,10.0.0.1,ping,dns":  "line 2 has 4 cells",
	"name,ip,ip\na,10.0.0.1,10.0.0.2":    `two columns are headed "ip"`,
	"10.0.0.1 a\n10.0.0.2 A\n":           "line 2: A has the address 10.0.0.2, but 10.0.0.1 on line 1",
	"10.0.0.1 a\n10.0.0.1 b\n":           "line 2: b has the address 10.0.0.1, which line 1 gives to a",
	"10.0.0.1 a\n10.0.0 b\n":             `line 2: b: "10.0.0" is not an IP address`,
	"what,where\na,10.0.0.1\n":           "line 1: \"what,where\" is neither",
	"a,10.0.0.1,22\n":                    "need a header",
	"{\n\"web\": [\"a\"]}":               `line 2: "a" has no IP address`,
	"{\n\"web\": [,]}":                   "line 2: bad JSON",
	"PK\x03\x04":                         "save the sheet as CSV",
	"name,ip,user\na,::2,x\na,::2,y\n":   "line 3: a has another port, user",
	"name,ip,x\na,::2,\"open\nb,::3,\n":  "line 2 is not valid CSV",
	`{"_meta": {"hostvars": {"::2": {"ansible_ssh_common_args": "-o ProxyCommand='nc %h %p'"}}}}`: "more than a jump host",
}

func TestRefusals(t *testing.T) {
	for text, want := range refused {
		if hosts, err := Read(strings.NewReader(text), "inventory"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v; want an error with %q", text, brief(hosts), err, want)
		}
	}
}

func TestWhatIsNoInventoryIsRefusedEarly(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("10.0.0.1 a\n", maxHosts+1):               "line 250001: there are more than 250000 hosts",
		"name,ip\n" + strings.Repeat("a,10.0.0.1\n", maxHosts+1): "line 250002: there are more than 250000 hosts",
		strings.Repeat("prose\n", 1_000_000):                     `line 1: "prose" is neither`,
	} {
		if _, err := Read(strings.NewReader(text), "inventory"); err == nil || !strings.Contains(err.Error(), want) {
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
		got, err := Read(strings.NewReader(text), "inventory")
		if err != nil || brief(got) != brief(want) {
			t.Fatalf("%q: got %q, %v", text, brief(got), err)
		}
	})
}

// FuzzRead checks that nothing that Read accepts means anything to ssh or a shell.
func FuzzRead(f *testing.F) {
	for _, c := range readable {
		f.Add(c.text)
	}
	for text := range refused {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		hosts, _ := Read(strings.NewReader(text), "inventory")
		for _, h := range hosts {
			words := append([]string{h.Name, h.User, h.Address.String()}, h.Aliases...)
			for _, hop := range h.Jump {
				words = append(words, hop.Host, hop.User)
			}
			for _, word := range words {
				if strings.HasPrefix(word, "-") || strings.ContainsAny(word, " \t\n\x00\x1b'\"`$;&|<>(){}*?!#~=") {
					t.Fatalf("accepted %q", word)
				}
			}
		}
	})
}
