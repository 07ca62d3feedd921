// Package alert tells people about an audit, by mail or through a command.
package alert

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const deliveryTimeout = time.Minute

// Kind says why an alert is sent.
type Kind string

// The kinds of alert.
const (
	Failed  Kind = "failed"  // hosts failed, or were not checked
	Error   Kind = "error"   // the audit could not run, or not to its end
	Cleared Kind = "cleared" // all is well
)

// Alert is the state of affairs after a run.
type Alert struct {
	Kind          Kind
	Subject, Body string
	// Key is equal for alerts that say the same.
	Key string
}

// Sender delivers alerts that are news.
type Sender struct {
	// Mail is nil if none is to be sent.
	Mail *Mail
	// Command is run by sh, if set. What it prints goes to Output.
	Command string
	Output  io.Writer

	told *Alert // nil while all is well
}

// Tell delivers the alert, unless it says what the last one said. All is taken
// to be well at first. A failure of one means does not stop the other. Tell
// takes no context, because it is needed most when the run's has just ended.
func (s *Sender) Tell(a Alert) error {
	if s.told == nil && a.Kind == Cleared || s.told != nil && s.told.Kind == a.Kind && s.told.Key == a.Key {
		return nil
	}
	if s.told = &a; a.Kind == Cleared {
		s.told = nil
	}
	a.Subject = "bossworker audit: " + text.Clip(text.Line(a.Subject), 200)
	ctx, cancel := context.WithTimeout(context.Background(), deliveryTimeout)
	defer cancel()
	mailed := make(chan error, 1)
	go func() { mailed <- s.Mail.send(ctx, a) }()
	return errors.Join(s.run(ctx, a), <-mailed)
}

func (s *Sender) run(ctx context.Context, a Alert) error {
	if s.Command == "" {
		return nil
	}
	// One that hangs dies with all that it started, or each run would leave more behind.
	cmd := client.Command(ctx, "sh", "-c", s.Command)
	cmd.Env = append(cmd.Env, "BOSSWORKER_ALERT="+string(a.Kind), "BOSSWORKER_SUBJECT="+a.Subject)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(a.Body), s.Output, s.Output
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		if ctx.Err() != nil {
			err = fmt.Errorf("not done after %v", deliveryTimeout)
		}
		return fmt.Errorf("the alert command failed: %w", err)
	}
	return nil
}
