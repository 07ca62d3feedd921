package run

import (
	"fmt"
	"os"
	"syscall"

	"golang.org/x/term"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// dryRun prints the commands. A job that a run would refuse is named on stderr, and
// the rest are still shown.
func (o *Options) dryRun(plan *Plan) (result error) {
	log, err := o.Log.Peek(plan.Work())
	if err != nil {
		return err
	}
	terminal := term.IsTerminal(syscall.Stdout)
	for b, err := range plan.Batches(log) {
		if err != nil {
			return err
		}
		b.release()
		line, err := plan.Show(b)
		if err != nil {
			fmt.Fprintf(os.Stderr, "bossworker: %.200q would not run: %s\n", b, text.Line(err.Error()))
			result = &driver.ExitError{Code: 1}
			continue
		}
		if terminal {
			line = text.Lines(line)
		}
		_, err = fmt.Println(line)
		if err != nil {
			return err
		}
	}
	return result
}
