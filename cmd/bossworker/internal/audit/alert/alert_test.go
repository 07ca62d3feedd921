package alert

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gomail "github.com/wneessen/go-mail"

	"github.com/bossworker/bossworker/test/fleet"
	"github.com/bossworker/bossworker/test/testproc"
)

func mailer(t *testing.T, password string) (*Sender, *fleet.Mailbox) {
	t.Helper()
	box, err := fleet.NewMailbox("127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(box.Close)
	m, err := NewMail(MailSettings{
		To: []string{"a@example.test, B <b@example.test>"}, From: "audit@example.test", Server: box.Address, Password: password,
	})
	if err != nil {
		t.Fatal(err)
	}
	return &Sender{Mail: m}, box
}

func TestMailArrivesWithNoHeaderFromTheText(t *testing.T) {
	sender, box := mailer(t, fleet.Password)
	if err := sender.Send(Alert{Kind: Failed, Subject: "é\r\nBcc: c@example.test", Body: ".\nbody\n"}); err != nil {
		t.Fatal(err)
	}
	got := box.Log.Events("")[0].Text
	for _, want := range []string{
		"Login: audit@example.test\n", "Rcpt: a@example.test b@example.test\n",
		`Subject: bossworker audit: é\r\nBcc: c@example.test` + "\n", "\n\n.\nbody\n",
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "\nBcc") {
			t.Errorf("want %q in\n%s", want, got)
		}
	}
}

func TestOnlyNewsIsSent(t *testing.T) {
	var told strings.Builder
	sender := Sender{Command: `printf '%s:%s ' "$BOSSWORKER_ALERT" "$(cat)"`, Output: &told}
	for i, a := range []Alert{
		{Kind: Cleared}, {Kind: Failed, Key: "a"}, {Kind: Failed, Key: "a"}, {Kind: Failed, Key: "b"},
		{Kind: Error, Key: "b"}, {Kind: Cleared}, {Kind: Cleared}, {Kind: Error, Key: "b"},
	} {
		a.Body = string(rune('0' + i))
		if err := sender.Send(a); err != nil {
			t.Fatal(err)
		}
	}
	if want := "failed:1 failed:3 error:4 cleared:5 error:7 "; told.String() != want {
		t.Errorf("got %q, want %q", told.String(), want)
	}
}

func TestOneMeansFailingDoesNotStopTheOther(t *testing.T) {
	sender, box := mailer(t, "")
	sender.Command = "exit 3"
	if err := sender.Send(Alert{Kind: Failed}); err == nil || !strings.Contains(err.Error(), "exit status 3") || len(box.Log.Events("")) != 1 {
		t.Errorf("got %v and %v", err, box.Log.Events(""))
	}

	var told strings.Builder
	sender, _ = mailer(t, "a guess")
	sender.Command, sender.Output = "echo told", &told
	if err := sender.Send(Alert{Kind: Failed}); err == nil || !strings.Contains(err.Error(), "wrong password") || told.String() != "told\n" {
		t.Errorf("got %v and %q", err, told.String())
	}
}

func TestARejectedRecipientCostsTheOthersNothing(t *testing.T) {
	sender, box := mailer(t, "")
	box.BeforeRecipient.Store(new(func(to string) error {
		if to == "a@example.test" {
			return errors.New("mailbox full")
		}
		return nil
	}))
	for range 2 { // the second time, only the rejected recipient is tried
		err := sender.Send(Alert{Kind: Failed, Subject: "down", Body: "web1\n"})
		if got := fmt.Sprint(err); !strings.Contains(got, "not mailed to a@example.test") || !strings.Contains(got, "mailbox full") || strings.Contains(got, "b@") {
			t.Errorf("got %v", err)
		}
	}
	if mails := box.Log.Events(""); len(mails) != 1 || !strings.Contains(mails[0].Text, "Rcpt: b@example.test\n") {
		t.Fatalf("got %v", mails)
	}

	// The recipient who missed the outage hears of it along with its end.
	box.BeforeRecipient.Store(nil)
	box.Log.Clear()
	if err := sender.Send(Alert{Kind: Cleared, Subject: "up"}); err != nil {
		t.Fatal(err)
	}
	told := box.Log.Events("An earlier alert could not be delivered: bossworker audit: down\n\nweb1")
	if len(box.Log.Events("")) != 2 || len(told) != 1 || !strings.Contains(told[0].Text, "Rcpt: a@example.test\n") {
		t.Errorf("got %v", box.Log.Events(""))
	}
}

// The mail library's own timeout is 15 s.
// A deadlineConn notes the deadline that was last set on it.
type deadlineConn struct {
	net.Conn
	deadline *atomic.Pointer[time.Time]
}

func (c deadlineConn) SetDeadline(t time.Time) error {
	c.deadline.Store(&t)
	return c.Conn.SetDeadline(t)
}

// The mail library has a deadline of its own, which is 15 s unless it is told otherwise.
func TestASlowMailServerHasTheWholeMinute(t *testing.T) {
	sender, box := mailer(t, "")
	var deadline atomic.Pointer[time.Time]
	err := gomail.WithDialContextFunc(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return deadlineConn{conn, &deadline}, err
	})(sender.Mail.client)
	if err != nil {
		t.Fatal(err)
	}
	start := time.Now()
	box.BeforeRecipient.Store(new(func(string) error { //nolint:unparam // the hook's type
		if allowed := deadline.Load().Sub(start); allowed < time.Minute {
			t.Errorf("the server has only %v", allowed)
		}
		return nil
	}))
	if err := sender.Send(Alert{Kind: Failed}); err != nil || len(box.Log.Events("")) != 1 {
		t.Errorf("got %v and %v", err, box.Log.Events(""))
	}
}

func TestACommandThatHangsLeavesNothing(t *testing.T) {
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	said, output := io.Pipe()
	var pid int
	read := make(chan struct{})
	go func() {
		_, _ = fmt.Fscanln(said, &pid)
		close(read)
		giveUp()
	}()
	if err := (&Sender{Command: "sleep 600 & echo $!; wait", Output: output}).run(ctx, Alert{}); err == nil {
		t.Error("no error")
	}
	<-read
	testproc.AwaitDeath(t, pid)
}

func TestBadSettingsNameTheirFlag(t *testing.T) {
	to := []string{"a@example.test"}
	for flag, settings := range map[string]MailSettings{
		"--mail-to":   {To: []string{"a@example.test\nBcc: b@example.test"}},
		"--mail-from": {To: to, From: "nobody"},
		"--smtp":      {To: to, Server: "127.0.0.1:99999"},
	} {
		if _, err := NewMail(settings); err == nil || !strings.HasPrefix(err.Error(), flag) {
			t.Errorf("%s: got %v", flag, err)
		}
	}
}
