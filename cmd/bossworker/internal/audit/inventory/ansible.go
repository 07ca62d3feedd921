package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// looksLikeAnsible recognises Ansible's INI and YAML, and an inventory script.
func looksLikeAnsible(text string) bool {
	if strings.HasPrefix(text, "#!") {
		return true
	}
	first := true
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], ";") {
			continue
		}
		if isSection(fields[0]) || hasVariable(fields) || first && beginsYAML(text, fields) {
			return true
		}
		first = false
	}
	return false
}

// isSection is true of "[web]" and "[web:vars]", and false of "[fd00::1]".
func isSection(word string) bool {
	name, opened := strings.CutPrefix(word, "[")
	name, closed := strings.CutSuffix(name, "]")
	return opened && closed && plain(name, ".:-") && !isAddress(name)
}

// hasVariable is true of a host followed by NAME=VALUE. It asks for one of our
// or Ansible's variables, since a table's notes may look the same.
func hasVariable(fields []string) bool {
	return !strings.ContainsAny(fields[0], `,;|"`) && slices.ContainsFunc(fields[1:], func(field string) bool {
		return (strings.HasPrefix(field, "ansible_") || strings.HasPrefix(field, "audit_")) && strings.Contains(field, "=")
	})
}

// beginsYAML judges a text by its first fields. "Servers:" may also be a title.
func beginsYAML(text string, fields []string) bool {
	return fields[0] == "plugin:" || (fields[0] == "---" || strings.HasSuffix(fields[0], ":")) && strings.Contains(text, " hosts:")
}

// group is a top-level entry of the JSON: a group, or _meta, which has only Hostvars.
type group struct {
	Hosts, Children []value
	Vars            variables
	// Hostvars are decoded one host at a time, since they may be large.
	Hostvars map[value]json.RawMessage
}

func (g *group) UnmarshalJSON(data []byte) error {
	if data[0] == '[' { // an inventory script's short form
		return json.Unmarshal(data, &g.Hosts)
	}
	type fields group
	return json.Unmarshal(data, (*fields)(g))
}

// parseAnsibleJSON reads the output of ansible-inventory --list.
func parseAnsibleJSON(text string) (Inventory, error) {
	var groups map[value]group
	err := json.Unmarshal([]byte(text), &groups)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return Inventory{}, atLine(1+strings.Count(text[:syntax.Offset], "\n"), fmt.Errorf("bad JSON: %w", err))
	}
	if err != nil {
		return Inventory{}, errNeedsAnsible // its YAML format may be written as JSON
	}
	hostvars := groups["_meta"].Hostvars
	delete(groups, "_meta")

	var inventory Inventory
	groupsOf := map[value][]string{}
	for host := range hostvars {
		groupsOf[host] = nil
	}
	for _, name := range weakestFirst(groups) {
		inventory.ansibleGroups = append(inventory.ansibleGroups, string(name))
		for host := range members(groups, name) {
			groupsOf[host] = append(groupsOf[host], string(name))
		}
	}
	if len(groupsOf) > maxHosts {
		return Inventory{}, atLine(1, errTooMany)
	}
	for _, name := range slices.Sorted(maps.Keys(groupsOf)) {
		// Only --export and scripts leave variables with the groups.
		vars := variables{}
		maps.Copy(vars, groups["all"].Vars)
		for _, in := range groupsOf[name] {
			maps.Copy(vars, groups[value(in)].Vars)
		}
		if own := hostvars[name]; own != nil && own[0] == '{' {
			_ = json.Unmarshal(own, &vars) // any object fits
		}
		if h, remote := ansibleHost(string(name), vars); remote {
			h.Groups = groupsOf[name]
			inventory.Hosts = append(inventory.Hosts, h)
		}
	}
	return inventory, nil
}

// weakestFirst orders the groups as Ansible applies their variables: by depth,
// then by ansible_group_priority, then by name.
func weakestFirst(groups map[value]group) []value {
	depth := map[value]int{}
	var descend func(name value, level int)
	descend = func(name value, level int) {
		if level <= depth[name] || level > len(groups)+1 { // deeper than that is a cycle
			return
		}
		depth[name] = level
		for _, child := range groups[name].Children {
			descend(child, level+1)
		}
	}
	for name := range groups {
		if name == "all" {
			descend(name, 1)
		} else {
			descend(name, 2)
		}
	}
	priority := func(name value) int {
		n, err := strconv.Atoi(string(decode(groups[name].Vars["ansible_group_priority"])))
		if err != nil {
			return 1
		}
		return n
	}
	return slices.SortedFunc(maps.Keys(depth), func(a, b value) int {
		return cmp.Or(cmp.Compare(depth[a], depth[b]), cmp.Compare(priority(a), priority(b)), cmp.Compare(a, b))
	})
}

// members returns the hosts of a group and of all its descendants.
func members(groups map[value]group, name value) map[value]bool {
	hosts, visited := map[value]bool{}, map[value]bool{name: true}
	for queue := []value{name}; len(queue) > 0; queue = queue[1:] {
		g := groups[queue[0]]
		for _, host := range g.Hosts {
			hosts[host] = true
		}
		for _, child := range g.Children {
			if !visited[child] {
				visited[child] = true
				queue = append(queue, child)
			}
		}
	}
	return hosts
}
