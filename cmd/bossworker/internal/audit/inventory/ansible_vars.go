package inventory

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// variables are those of a host or a group, not yet decoded.
type variables map[string]json.RawMessage

// value is a variable as text. The items of a list are joined by commas.
type value string

// encrypted is the value of a variable that is kept in Ansible's vault.
const encrypted = "\x00vault"

func (v *value) UnmarshalJSON(data []byte) error {
	*v = decode(data)
	return nil
}

// decode takes valid JSON, or nothing.
func decode(data json.RawMessage) value {
	if len(data) == 0 || data[0] == 'n' {
		return ""
	}
	switch data[0] {
	case '"':
		var s string
		_ = json.Unmarshal(data, &s)
		return value(strings.TrimSpace(s))
	case '[':
		var items []json.RawMessage
		_ = json.Unmarshal(data, &items)
		var texts []string
		for _, item := range items {
			if item[0] == '[' {
				return "[...]"
			}
			texts = append(texts, string(decode(item)))
		}
		return value(strings.Join(texts, ","))
	case '{':
		var wrapped struct {
			FromOutside string `json:"__ansible_unsafe"` // as inventory plugins mark what they fetched
			Vault       string `json:"__ansible_vault"`
		}
		_ = json.Unmarshal(data, &wrapped)
		if wrapped.Vault != "" {
			return encrypted
		}
		return value(cmp.Or(strings.TrimSpace(wrapped.FromOutside), "{...}"))
	}
	return value(data)
}

// ansibleReader builds a Host from its variables.
type ansibleReader struct {
	host Host
	// alias is the host's name as the inventory spells it.
	alias string
	vars  variables
}

// ansibleHost returns false for Ansible's name for the machine that it runs on.
func ansibleHost(alias string, vars variables) (Host, bool) {
	r := ansibleReader{host: newHost(alias, "the host's name"), alias: alias, vars: vars}
	if alias == "localhost" && r.strongest("ansible_host", "ansible_ssh_host", "audit_address") == "" {
		return Host{}, false
	}
	r.readAddress()
	r.readLogin()
	r.refuseOtherTransports()
	r.use(r.host.addFlaw, "audit_skip", func(text string) error {
		r.host.Skip = parseSkip(text)
		return nil
	})
	return r.host, true
}

// strongest returns the last of the names that is set, or "". The callers list
// names in the order of Ansible's ssh plugin, where the last one wins too.
func (r *ansibleReader) strongest(names ...string) string {
	for _, name := range slices.Backward(names) {
		if decode(r.vars[name]) != "" {
			return name
		}
	}
	return ""
}

// use calls set with a variable's text, if it has any, and reports an error under the variable's name.
func (r *ansibleReader) use(report func(origin string, err error), name string, set func(text string) error) {
	text, err := r.fillTemplate(string(decode(r.vars[name])))
	if err == nil && text != "" {
		err = set(text)
	}
	report(name, err)
}

func (r *ansibleReader) readAddress() {
	h := &r.host
	target := r.strongest("ansible_host", "ansible_ssh_host")
	report := h.addFlaw
	if r.strongest("audit_address") != "" {
		report = func(string, error) {} // the way round an ansible_host that we cannot use
	}
	r.use(report, target, func(text string) error {
		named := newHost(text, target)
		if len(named.Flaws) > 0 {
			return fmt.Errorf("%.80q is neither a host name nor the IP address of one host", text)
		}
		h.Address, h.Origin = named.Address, target
		if !strings.EqualFold(named.Name, h.Name) {
			h.Target = named.Name
		}
		return nil
	})
	r.use(h.addFlaw, "audit_address", func(text string) error {
		h.Origin = "audit_address"
		h.setAddress(h.Origin, text)
		return nil
	})
}

// readLogin goes in the order in which Ansible writes ssh's command line, on
// which the first value of an option counts.
func (r *ansibleReader) readLogin() {
	h := &r.host
	options := sshOptions{}
	r.use(h.addFlaw, "audit_jump", options.setJump)
	before, after := []string{"ansible_ssh_args"}, []string{"ansible_ssh_common_args", "ansible_ssh_extra_args"}
	if _, replaced := r.vars["audit_ssh_args"]; replaced {
		before, after = []string{"audit_ssh_args"}, nil
	}
	for _, name := range before {
		r.use(h.addLoginFlaw, name, options.readArguments)
	}
	r.use(h.addLoginFlaw, r.strongest("ansible_port", "ansible_ssh_port"), options.login.setPort)
	r.use(h.addLoginFlaw, r.strongest("ansible_private_key_file", "ansible_ssh_private_key_file"), options.login.addKeyFile)
	r.use(h.addLoginFlaw, r.strongest("ansible_user", "ansible_ssh_user"), options.login.setUser)
	for _, name := range after {
		r.use(h.addLoginFlaw, name, options.readArguments)
	}
	h.Login, h.Jump, h.SSHConfig = options.login, options.jump, options.configFile
}

// refuseOtherTransports finds the settings with which Ansible logs in as we never do.
func (r *ansibleReader) refuseOtherTransports() {
	h := &r.host
	r.use(h.addLoginFlaw, "ansible_connection", func(text string) error {
		if slices.Contains([]string{"ssh", "smart", "paramiko", "paramiko_ssh"}, text[strings.LastIndexByte(text, '.')+1:]) {
			return nil
		}
		return fmt.Errorf("the audit logs in with ssh, not %.80q; set audit_skip to ssh for this host", text)
	})
	if _, replaced := r.vars["audit_ssh_args"]; replaced {
		return
	}
	const remedy = "; to log in with a key and the system's ssh all the same, set audit_ssh_args, which may be empty"
	if name := r.strongest("ansible_password", "ansible_ssh_pass", "ansible_ssh_password", "ansible_ssh_pkcs11_provider"); name != "" {
		h.addLoginFlaw(name, errors.New("the audit never sends a password or a PIN"+remedy))
	}
	r.use(h.addLoginFlaw, "ansible_ssh_executable", func(text string) error {
		if text == "ssh" || strings.HasSuffix(text, "/bin/ssh") {
			return nil
		}
		return errors.New("the audit never runs a program that an inventory names" + remedy)
	})
}

// fillTemplate replaces each "{{ NAME }}" by that variable. ansible-inventory
// leaves templates as they are, and only a play could evaluate the other kinds.
func (r *ansibleReader) fillTemplate(text string) (string, error) {
	const maxReplacements, maxLength = 32, 64 << 10
	for range maxReplacements {
		if strings.Contains(text, encrypted) {
			return "", errors.New("the value is encrypted, and the audit cannot open Ansible's vault")
		}
		before, rest, isTemplate := strings.Cut(text, "{{")
		if !isTemplate && !strings.Contains(text, "{%") {
			return text, nil
		}
		name, after, closed := strings.Cut(rest, "}}")
		replacement, known := r.lookUp(strings.TrimSpace(name))
		if !closed || !known || len(text) > maxLength {
			break
		}
		text = before + replacement + after
	}
	return "", fmt.Errorf("the audit cannot evaluate the template %.80q; it fills in only plain variables of the inventory", text)
}

func (r *ansibleReader) lookUp(name string) (text string, known bool) {
	switch name {
	case "inventory_hostname":
		return r.alias, true
	case "inventory_hostname_short":
		short, _, _ := strings.Cut(r.alias, ".")
		return short, true
	}
	data, known := r.vars[name]
	return string(decode(data)), known
}
