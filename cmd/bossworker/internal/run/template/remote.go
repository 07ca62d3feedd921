package template

import (
	"fmt"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// noteRemote marks the placeholders among the arguments of ssh that begin its
// destination, or follow it.
func (t *Template) noteRemote(args []string) {
	const takeValues = "BbcDEeFIiJLlmOoPpQRSWw"
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			if before, p, _ := t.cutMark(args[i]); p != nil && before == "" {
				p.destination = true
			}
			for _, p := range t.inputsIn(args[i+1:]...) {
				p.remote = true
			}
			return
		}
		if strings.IndexAny(args[i], takeValues) == len(args[i])-1 {
			i++
		}
	}
}

// checkRemote lets ssh have only values that no shell could take for code.
// Refusing the whole command would forbid "ssh {host} systemctl restart {unit}".
func (t *Template) checkRemote(seq int, rows [][]string) error {
	for _, p := range t.placeholders {
		if !p.remote && !p.destination {
			continue
		}
		for _, value := range p.values(seq, rows) {
			if p.destination && strings.HasPrefix(value, "-") {
				return fmt.Errorf("ssh would take %q for an option, and some of those run commands", text.Clip(value, 60))
			}
			if p.remote && !inert(strings.ReplaceAll(value, "=", "_")) {
				return fmt.Errorf(`ssh would have the remote shell evaluate %q; send it as data: printf %%s %s | ssh HOST 'ls -- "$(cat)"'`,
					text.Clip(value, 60), p.source)
			}
		}
	}
	return nil
}
