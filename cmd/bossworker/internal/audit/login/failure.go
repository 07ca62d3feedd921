package login

import (
	"slices"
	"strings"
)

// Failure says why ssh ended, in words that are the same for every host with the same fault.
type Failure struct {
	Reason string
	// Unreached is set if no server was reached. Only then is another attempt
	// harmless: sshd penalises sources whose logins fail.
	Unreached bool

	atJumpHost bool // which refused the login, or whose key we refused
}

func (f *Failure) Error() string { return f.Reason }

// connectFailure is how ssh, and Connect too, says that no server was reached.
const connectFailure = "connect to host "

const unknownName = "Could not resolve hostname "

// causes mark the line of ssh's stderr that matters, most telling first.
var causes = []string{
	"Permission denied (", "Too many authentication failures", "Unable to negotiate", "open failed: ",
	connectFailure, unknownName,
}

// explain reads the output of an ssh that has exited.
func (s *Session) explain(stdout string) *Failure {
	said := lines(s.stderr.String())
	for _, line := range said {
		if name, ok := between(line, " key for ", " has changed and you have requested"); ok {
			return s.keyFailure(name, "has changed")
		}
		if name, ok := between(line, " host key is known for ", " and you have requested"); ok {
			return s.keyFailure(name, "is not known; add it to known_hosts, or use --accept-new-host-keys")
		}
	}
	// Last come the words of a login shell or forced command that turned us away.
	reason := "the session ended (" + s.cmd.ProcessState.String() + ")"
	if all := append(lines(stdout), said...); len(all) > 0 {
		reason = all[len(all)-1]
	}
	for _, cause := range causes {
		if i := slices.IndexFunc(said, func(line string) bool { return strings.Contains(line, cause) }); i >= 0 {
			reason = said[i]
			break
		}
	}
	reason = strings.TrimPrefix(strings.TrimPrefix(reason, "ssh: "), "bossworker: ")
	reason = s.withoutAddress(strings.TrimSuffix(reason, "."))
	return &Failure{
		Reason:     reason,
		Unreached:  strings.HasPrefix(reason, connectFailure) || strings.HasPrefix(reason, unknownName) || strings.Contains(reason, "open failed: "),
		atJumpHost: strings.Contains(reason, ": "+causes[0]) && !strings.Contains(reason, "@ADDRESS: "),
	}
}

func (s *Session) keyFailure(name, fault string) *Failure {
	if len(s.route.jumps) == 0 || s.route.isHost(name) {
		return &Failure{Reason: "the host key " + fault}
	}
	return &Failure{Reason: "the key of jump host " + name + " " + fault, atJumpHost: true}
}

// withoutAddress replaces the host's address or name, but not a jump host's that begins like it.
func (s *Session) withoutAddress(reason string) string {
	words := strings.Split(reason, " ")
	for i, word := range words {
		at := strings.LastIndexByte(word, '@')
		name, hadColon := strings.CutSuffix(word[at+1:], ":")
		// A host may be called "port" or "denied", so a bare word counts only where ssh puts a host.
		afterPreposition := i > 0 && slices.Contains([]string{"host", "hostname", "by", "with", "to", "from"}, words[i-1])
		if (at >= 0 || afterPreposition) && s.route.isHost(name) {
			words[i] = word[:at+1] + "ADDRESS"
			if hadColon {
				words[i] += ":"
			}
		}
	}
	return strings.Join(words, " ")
}

func between(s, before, after string) (string, bool) {
	_, rest, found := strings.Cut(s, before)
	middle, _, closed := strings.Cut(rest, after)
	return middle, found && closed
}
