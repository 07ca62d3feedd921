package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// variables are the Ansible variables that bear on an audit.
type variables struct {
	Host       value `json:"ansible_host"`
	OldHost    value `json:"ansible_ssh_host"`
	Port       value `json:"ansible_port"`
	OldPort    value `json:"ansible_ssh_port"`
	User       value `json:"ansible_user"`
	OldUser    value `json:"ansible_ssh_user"`
	CommonArgs value `json:"ansible_ssh_common_args"`
	ExtraArgs  value `json:"ansible_ssh_extra_args"`
	Address    value `json:"audit_address"`
	Jump       value `json:"audit_jump"`
	Skip       value `json:"audit_skip"`
}

// value is a variable as text. The items of a list are joined by commas.
type value string

func (v *value) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"':
		var s string
		err := json.Unmarshal(data, &s)
		*v = value(strings.TrimSpace(s))
		return err
	case '[':
		var items []value
		err := json.Unmarshal(data, &items)
		texts := make([]string, len(items))
		for i, item := range items {
			texts[i] = string(item)
		}
		*v = value(strings.Join(texts, ","))
		return err
	case '{': // how inventory plugins wrap text that came from outside
		var wrapped struct {
			Text value `json:"__ansible_unsafe"`
		}
		err := json.Unmarshal(data, &wrapped)
		*v = cmp.Or(wrapped.Text, "{...}")
		return err
	case 'n':
		*v = ""
	default:
		*v = value(data)
	}
	return nil
}

// group is a top-level entry: a group, or _meta, which has only Hostvars.
type group struct {
	Hosts, Children []value
	Vars            json.RawMessage
	Hostvars        map[value]json.RawMessage
}

func (g *group) UnmarshalJSON(data []byte) error {
	if data[0] == '[' { // an inventory script's short form
		return json.Unmarshal(data, &g.Hosts)
	}
	type fields group
	return json.Unmarshal(data, (*fields)(g))
}

// parseAnsible reads the output of ansible-inventory --list. The hosts come in order of name.
func parseAnsible(text string) ([]Host, error) {
	var groups map[value]group
	if err := json.Unmarshal([]byte(text), &groups); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, atLine(1+strings.Count(text[:syntax.Offset], "\n"), fmt.Errorf("bad JSON: %w", err))
		}
		return nil, atLine(1, fmt.Errorf("JSON, but not as ansible-inventory --list writes it: %w", err))
	}

	// Each host's variables, weakest first. Only --export and scripts leave any with the groups.
	layers := map[value][]json.RawMessage{}
	for _, name := range parentsFirst(groups) {
		for _, host := range members(groups, name, map[value]bool{}) {
			layers[host] = append(layers[host], groups[name].Vars)
		}
	}
	for host, vars := range groups["_meta"].Hostvars {
		layers[host] = append(layers[host], vars)
	}

	if len(layers) > maxHosts {
		return nil, atLine(1, errTooMany)
	}

	lines := firstMentions(text, layers)
	var hosts []Host
	for _, name := range slices.Sorted(maps.Keys(layers)) {
		var vars variables
		for _, layer := range append([]json.RawMessage{groups["all"].Vars}, layers[name]...) {
			if err := json.Unmarshal(layer, &vars); err != nil && layer != nil {
				return nil, atLine(lines[name], fmt.Errorf("the variables of %.80q: %w", name, err))
			}
		}
		if name == "localhost" && cmp.Or(vars.Address, vars.Host, vars.OldHost) == "" {
			continue // Ansible's name for the machine that it runs on
		}
		h, err := vars.host(string(name), lines[name])
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, h)
	}
	return hosts, nil
}

func (v variables) host(name string, line int) (Host, error) {
	r := record{
		name:    name,
		address: string(cmp.Or(v.Address, v.Host, v.OldHost, value(name))),
		port:    string(cmp.Or(v.Port, v.OldPort)),
		user:    string(cmp.Or(v.User, v.OldUser)),
		jump:    string(v.Jump),
		skip:    string(v.Skip),
	}
	if !looksLikeAddress(r.address) {
		return Host{}, atLine(line, fmt.Errorf("%.80q has no IP address in ansible_host or audit_address", name))
	}
	if r.jump == "" {
		args := string(v.CommonArgs + " " + v.ExtraArgs)
		if m := jumpInArgs().FindStringSubmatch(args); m != nil {
			r.jump = m[1] + m[2] + m[3]
		} else if strings.Contains(strings.ToLower(args), "proxycommand") {
			return Host{}, atLine(line, fmt.Errorf("%.80q has a ProxyCommand that is more than a jump host; "+
				"name the jump host in audit_jump, or move the command to the ssh configuration and set audit_jump to none", name))
		}
	}
	return r.host(line)
}

// jumpInArgs finds -J, ProxyJump, or a ProxyCommand that is a plain "ssh -W".
// An inventory's ProxyCommand is never run: it would make the inventory code.
var jumpInArgs = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?:^|\s)-J\s*["']?([^\s"']+)` +
		`|(?i:ProxyJump)[=\s]+["']?([^\s"']+)` +
		`|(?i:ProxyCommand)[=\s]+["']?ssh(?:\s+(?:-q|-W\s*\[?%h\]?:%p))*\s+([^\s"'-][^\s"']*)(?:\s+(?:-q|-W\s*\[?%h\]?:%p))*\s*["']`)
})

// parentsFirst orders the groups as Ansible applies their variables: by depth, then by name.
func parentsFirst(groups map[value]group) []value {
	depth := map[value]int{}
	var descend func(name value, level int)
	descend = func(name value, level int) {
		if level <= depth[name] || level > len(groups) { // deeper than that is a cycle
			return
		}
		depth[name] = level
		for _, child := range groups[name].Children {
			descend(child, level+1)
		}
	}
	for name := range groups {
		descend(name, 1)
	}
	return slices.SortedFunc(maps.Keys(depth), func(a, b value) int {
		return cmp.Or(cmp.Compare(depth[a], depth[b]), cmp.Compare(a, b))
	})
}

func members(groups map[value]group, name value, visited map[value]bool) []value {
	if visited[name] {
		return nil
	}
	visited[name] = true
	hosts := slices.Clone(groups[name].Hosts)
	for _, child := range groups[name].Children {
		hosts = append(hosts, members(groups, child, visited)...)
	}
	return hosts
}

// firstMentions finds the line on which each host's name first stands in quotes.
func firstMentions(text string, hosts map[value][]json.RawMessage) map[value]int {
	lines := make(map[value]int, len(hosts))
	number := 0
	for line := range strings.Lines(text) {
		number++
		for word := range strings.SplitSeq(line, `"`) {
			if _, isHost := hosts[value(word)]; isHost && lines[value(word)] == 0 {
				lines[value(word)] = number
			}
		}
	}
	for host := range hosts {
		lines[host] = max(lines[host], 1) // a name written with escapes
	}
	return lines
}
