package inventory

import (
	"fmt"
	"strings"
	"testing"
)

var ranges = map[string]string{
	"a":                        "a",
	"[fd00::1]":                "[fd00::1]",
	"a[1-3]":                   "a1 a2 a3",
	"a[9-11].b":                "a9.b a10.b a11.b",
	"a[098-100,7,01]":          "a098 a099 a100 a7 a01",
	"a[0-6/3]":                 "a0 a3 a6",
	"a[01:05:2]":               "a01 a03 a05",
	"a[:1]":                    "a0 a1",
	"a[y:B]":                   "ay az aA aB",
	"r[1-2]n[a:b]":             "r1na r1nb r2na r2nb",
	"a[1-3":                    "has a [ without a ]",
	"a[]":                      "write it as",
	"a[1-b]":                   "write it as",
	"a[1-3/0]":                 "write it as",
	"a[+1-3]":                  "write it as",
	"a[01-5]":                  "01 and 5 are padded differently",
	"a[1-05]":                  "1 and 05 are padded differently",
	"a[0-250000]":              "more than 250000",
	"a[1-250000/100000]":       "a1 a100001 a200001",
	"[1-501][1-2,1-498]":       "more than 250000",
	strings.Repeat("[1]", 300): "too long",
}

func TestExpand(t *testing.T) {
	for pattern, want := range ranges {
		names, err := expand(pattern)
		if got := strings.Join(names, " "); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %.80q, %v; want %q", pattern, got, err, want)
		}
	}
}

// FuzzExpand checks that no pattern takes much memory, and that each name fits its pattern's literal parts.
func FuzzExpand(f *testing.F) {
	for pattern := range ranges {
		f.Add(pattern)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		names, err := expand(pattern)
		if err != nil || !hasRange(pattern) {
			return
		}
		if len(names) == 0 || len(names) > maxHosts {
			t.Fatalf("%d names", len(names))
		}
		prefix, _, _ := strings.Cut(pattern, "[")
		suffix := pattern[strings.LastIndexByte(pattern, ']')+1:]
		for _, name := range names {
			if !strings.HasPrefix(name, prefix) || !strings.HasSuffix(name, suffix) || strings.Contains(name, "[") || len(name) > 20*maxNameLength {
				t.Fatalf("got %q", name)
			}
		}
	})
}

func TestLimit(t *testing.T) {
	hosts, err := read("name,ip,groups\nweb1,10.0.0.1,web prod\nweb2,,web\nweb2,,canary\ndb1,fd00::1,db prod\nadmin\n")
	if err != nil {
		t.Fatal(err)
	}
	for limit, want := range map[string]string{
		"web": "web1 web2", "canary,db1": "web2 db1", "web:db:&prod": "web1 db1", "!prod": "web2 admin", "all:!web[1:2]": "db1 admin",
		"WEB*,!web[2-3]": "web1", "a*": "admin", "~(db|web)1": "web1 db1", "10.0.0.*": "web1", "fd00::1": "db1", "empty,admin": "admin",
		"wbe": "matches no group and no host", "all,!wbe": "matches no group and no host", "empty": "leaves no hosts", "": "leaves no hosts",
		"~(": "missing closing", "!": "matches no group",
	} {
		selected, err := Inventory{Hosts: hosts, ansibleGroups: []string{"empty"}}.Limit([]string{limit})
		var names []string
		for _, h := range selected {
			names = append(names, h.Name)
		}
		if got := strings.Join(names, " "); got != want && (err == nil || !strings.Contains(fmt.Sprint(err), want)) {
			t.Errorf("%q: got %q, %v; want %q", limit, got, err, want)
		}
	}
}
