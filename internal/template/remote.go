package template

import (
	"fmt"
	"strings"

	"github.com/bossworker/bossworker/internal/text"
)

// remoteCommand returns the arguments of ssh that follow the destination.
func remoteCommand(args []string) []string {
	const takeValues = "BbcDEeFIiJLlmOoPpQRSWw"
	for i := 0; i < len(args); i++ {
		if !strings.HasPrefix(args[i], "-") {
			return args[i+1:]
		}
		if strings.IndexAny(args[i], takeValues) == len(args[i])-1 {
			i++
		}
	}
	return nil
}

// checkRemote lets ssh have only values that no shell could take for code.
// Refusing the whole command would forbid "ssh {host} systemctl restart {unit}".
func (t *Template) checkRemote(seq int, rows [][]string) error {
	for _, p := range t.placeholders {
		if !p.remote {
			continue
		}
		for _, value := range p.values(seq, rows) {
			if !inert(strings.ReplaceAll(value, "=", "_")) {
				return fmt.Errorf(`ssh would have the remote shell evaluate %q; send it as data: printf %%s %s | ssh HOST 'ls -- "$(cat)"'`,
					text.Clip(value, 60), p.source)
			}
		}
	}
	return nil
}
