package cli

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"syscall"

	"golang.org/x/term"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// show is --dry-run. A job that a run would refuse is named on stderr, and the
// rest are still shown.
func (r *commandRun) show(work iter.Seq2[batch, error]) (result error) {
	if r.resume {
		if r.log, result = joblog.Peek(r.joblog, r.work()); result != nil {
			return result
		}
	}
	terminal := term.IsTerminal(syscall.Stdout)
	for b, err := range work {
		if err != nil {
			return err
		}
		line, err := r.command.Show(b.seq, b.rows)
		if b.doubt != "" {
			err = errors.New(b.doubt)
		}
		if err != nil {
			fmt.Fprintf(os.Stderr, "bossworker: %.200q would not run: %s\n", b, text.Line(err.Error()))
			result = &driver.ExitError{Code: 1}
			continue
		}
		if terminal {
			line = text.Lines(line)
		}
		if _, err := fmt.Println(line); err != nil {
			return err
		}
	}
	return result
}
