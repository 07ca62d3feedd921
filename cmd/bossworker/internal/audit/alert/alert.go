// Package alert tells people about an audit, by mail or through a command.
package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/mail"
	"os/exec"
	"strings"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const deliveryTimeout = time.Minute

var errTooSlow = errors.New("not done after a minute")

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

// Sender delivers each alert to the destinations for which it is news: the
// command, and each recipient of mail.
type Sender struct {
	// Mail is nil if none is to be sent.
	Mail *Mail
	// Command is run by sh, if set. What it prints goes to Output.
	Command string
	Output  io.Writer

	commandHistory history
	mailHistories  []history // by recipient
}

// history is what one destination knows. Its zero value takes all to be well.
type history struct {
	// delivered is the last alert that arrived, or nil if that was Cleared.
	delivered *Alert
	// missed is the first alert since then that did not arrive.
	missed *Alert
}

// due returns the alert as this destination should get it, or false if it is no
// news there. An outage that came and went while nothing could be delivered is news.
func (h *history) due(a Alert) (Alert, bool) {
	if h.missed != nil && !h.missed.saysTheSame(a) {
		a.Body += "\nAn earlier alert could not be delivered: " + h.missed.Subject + "\n\n" + h.missed.Body
		return a, true
	}
	if h.delivered == nil {
		return a, a.Kind != Cleared
	}
	return a, !h.delivered.saysTheSame(a)
}

func (h *history) record(a Alert, err error) {
	switch {
	case err != nil:
		h.missed = cmp.Or(h.missed, &a)
	case a.Kind == Cleared:
		*h = history{}
	default:
		*h = history{delivered: &a}
	}
}

func (a *Alert) saysTheSame(other Alert) bool { return a.Kind == other.Kind && a.Key == other.Key }

// Send delivers the alert wherever it is news. A failure at one destination does
// not stop the others, and a further call tries again only those that failed.
// Send takes no context, because it is needed most when the run's has just ended.
func (s *Sender) Send(a Alert) error {
	a.Subject = "bossworker audit: " + text.Clip(text.Line(a.Subject), 200)
	ctx, cancel := context.WithTimeout(context.Background(), deliveryTimeout)
	defer cancel()
	mailed := make(chan error, 1)
	go func() { mailed <- s.sendMail(ctx, a) }()
	var commandErr error
	if due, isNews := s.commandHistory.due(a); isNews && s.Command != "" {
		commandErr = s.run(ctx, due)
		s.commandHistory.record(a, commandErr)
	}
	return errors.Join(commandErr, <-mailed)
}

// sendMail sends one message to all the recipients who are due the same text.
func (s *Sender) sendMail(ctx context.Context, a Alert) error {
	if s.Mail == nil {
		return nil
	}
	if s.mailHistories == nil {
		s.mailHistories = make([]history, len(s.Mail.to))
	}
	recipients := map[Alert][]int{}
	for i := range s.mailHistories {
		if due, isNews := s.mailHistories[i].due(a); isNews {
			recipients[due] = append(recipients[due], i)
		}
	}
	var failures []error
	for due, indexes := range recipients {
		var to []*mail.Address
		for _, i := range indexes {
			to = append(to, s.Mail.to[i])
		}
		for n, err := range s.Mail.send(ctx, due, to) {
			s.mailHistories[indexes[n]].record(a, err)
			if err != nil {
				failures = append(failures, fmt.Errorf("the alert was not mailed to %s through %s: %s", to[n].Address, s.Mail.server, text.Line(err.Error())))
			}
		}
	}
	return errors.Join(failures...)
}

func (s *Sender) run(ctx context.Context, a Alert) error {
	// One that hangs dies with all that it started, or each run would leave more behind.
	cmd := client.Command(ctx, "sh", "-c", s.Command)
	cmd.Env = append(cmd.Env, "BOSSWORKER_ALERT="+string(a.Kind), "BOSSWORKER_SUBJECT="+a.Subject)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(a.Body), s.Output, s.Output
	cmd.WaitDelay = time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		if ctx.Err() != nil {
			err = errTooSlow
		}
		return fmt.Errorf("the alert command failed: %w", err)
	}
	return nil
}
