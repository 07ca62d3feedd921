package inventory

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

// These have no bearing on whether a login works, or the audit sets them itself:
// host keys are always checked, and nothing is shared or forwarded.
const (
	ignoredFlags   = "46ACTXYaknqtvx"
	ignoredOptions = "addkeystoagent addressfamily batchmode challengeresponseauthentication checkhostip compression " +
		"connectionattempts connecttimeout controlmaster controlpath controlpersist forwardagent forwardx11 forwardx11trusted " +
		"globalknownhostsfile hashknownhosts ipqos kbdinteractiveauthentication loglevel passwordauthentication " +
		"preferredauthentications requesttty sendenv serveralivecountmax serveraliveinterval stricthostkeychecking " +
		"tcpkeepalive updatehostkeys userknownhostsfile"
)

// sshOptions is what ssh arguments in an inventory ask for. The arguments are
// never passed on, since some of them would make the inventory code.
type sshOptions struct {
	login      Login
	jump       []Hop
	jumpIsSet  bool
	configFile string
	// Only a ProxyCommand has these.
	destination, forward string
}

// readArguments takes the value of a variable such as ansible_ssh_common_args.
func (o *sshOptions) readArguments(text string) error {
	words, err := shellquote.Split(text)
	if err != nil {
		return fmt.Errorf("cannot split it into words: %w", err)
	}
	err = o.readWords(words)
	if err == nil && o.destination+o.forward != "" {
		err = unsupported(o.destination + o.forward)
		o.destination, o.forward = "", ""
	}
	return err
}

func unsupported(what string) error {
	return fmt.Errorf("the audit cannot honour %.80q; move it to the ssh configuration, and set audit_ssh_args to the other arguments", what)
}

func (o *sshOptions) readWords(words []string) error {
	for len(words) > 0 {
		word := words[0]
		words = words[1:]
		letters, isFlag := strings.CutPrefix(word, "-")
		if !isFlag && o.destination != "" {
			return unsupported(word)
		}
		if !isFlag {
			o.destination = word
			continue
		}
		letters = strings.TrimLeft(letters, ignoredFlags)
		if letters == "" {
			continue
		}
		argument := letters[1:]
		if argument == "" && len(words) > 0 {
			argument, words = words[0], words[1:]
		}
		if err := o.setFlag(letters[:1], argument); err != nil {
			return err
		}
	}
	return nil
}

func (o *sshOptions) setFlag(letter, argument string) error {
	switch letter {
	case "o":
		keyword, rest := argument, ""
		if end := strings.IndexAny(argument, "= \t"); end >= 0 {
			keyword, rest = argument[:end], strings.TrimLeft(argument[end:], "= \t")
		}
		return o.setOption(keyword, rest)
	case "l":
		return o.login.setUser(argument)
	case "p":
		return o.login.setPort(argument)
	case "i":
		return o.login.addKeyFile(argument)
	case "J":
		return o.setJump(argument)
	case "F":
		o.configFile = argument
	case "W":
		o.forward = argument
	default:
		return unsupported("-" + letter)
	}
	return nil
}

func (o *sshOptions) setOption(keyword, argument string) error {
	unquoted := strings.Trim(argument, `"`)
	switch lower := strings.ToLower(keyword); lower {
	case "user":
		return o.login.setUser(unquoted)
	case "port":
		return o.login.setPort(unquoted)
	case "identityfile":
		return o.login.addKeyFile(unquoted)
	case "identitiesonly":
		o.login.IdentitiesOnly = strings.EqualFold(unquoted, "yes")
	case "proxyjump":
		return o.setJump(unquoted)
	case "proxycommand":
		return o.setProxyCommand(argument)
	default:
		if !slices.Contains(strings.Fields(ignoredOptions), lower) {
			return unsupported("-o " + keyword)
		}
	}
	return nil
}

// setJump keeps an earlier value, as ssh does.
func (o *sshOptions) setJump(text string) error {
	if o.jumpIsSet {
		return nil
	}
	var err error
	o.jump, err = ParseJump(text)
	o.jumpIsSet = true
	return err
}

var errProxyCommand = errors.New("the ProxyCommand is more than a jump host; name the jump host in audit_jump, " +
	"or move the command to the ssh configuration and set audit_jump to none")

// setProxyCommand takes "ssh -W %h:%p HOST", the older way to name a jump host.
func (o *sshOptions) setProxyCommand(command string) error {
	if o.jumpIsSet || strings.EqualFold(command, "none") {
		return o.setJump("none")
	}
	words, err := shellquote.Split(command)
	if err != nil || len(words) == 0 || path.Base(words[0]) != "ssh" {
		return errProxyCommand
	}
	var proxy sshOptions
	err = proxy.readWords(words[1:])
	if err != nil || proxy.configFile != "" || proxy.forward != "%h:%p" && proxy.forward != "[%h]:%p" {
		return errProxyCommand
	}
	hops, err := ParseJump(proxy.destination)
	if err != nil || len(hops) != 1 {
		return errProxyCommand
	}
	hop := Hop{Host: hops[0].Host, Login: proxy.login}
	_ = hop.Login.setUser(hops[0].Login.User) // which ParseJump has checked
	if hop.Login.Port == 0 {
		hop.Login.Port = hops[0].Login.Port
	}
	o.jump, o.jumpIsSet = append(proxy.jump, hop), true
	return nil
}
