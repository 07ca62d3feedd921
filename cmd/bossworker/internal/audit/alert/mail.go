package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"
)

const (
	implicitTLSPort = 465
	quitTimeout     = time.Second
)

// MailSettings is what the user says about mail. Only To is required.
type MailSettings struct {
	// To holds lists of addresses, with commas between them.
	To   []string
	From string
	// Server is HOST or HOST:PORT.
	Server string
	// User is the sender's address unless set. Without a Password there is no login.
	User, Password string
}

// Mail sends alerts through one SMTP server.
type Mail struct {
	to     []*mail.Address
	from   *mail.Address
	server string
	client *gomail.Client
}

// NewMail checks the settings, without contacting the server.
func NewMail(s MailSettings) (*Mail, error) {
	m := &Mail{server: cmp.Or(s.Server, "localhost")}
	for _, list := range s.To {
		to, err := mail.ParseAddressList(list)
		if err != nil {
			return nil, fmt.Errorf("--mail-to %q: %w", list, err)
		}
		m.to = append(m.to, to...)
	}
	machine, _ := os.Hostname()
	var err error
	m.from, err = mail.ParseAddress(cmp.Or(s.From, "bossworker@"+cmp.Or(machine, "localhost")))
	if err != nil {
		return nil, fmt.Errorf("--mail-from %q: %w", s.From, err)
	}
	m.client, err = newClient(m.server, cmp.Or(s.User, m.from.Address), s.Password)
	if err != nil {
		return nil, fmt.Errorf("--smtp %q: %w", s.Server, err)
	}
	return m, nil
}

func newClient(server, user, password string) (*gomail.Client, error) {
	host, service, err := net.SplitHostPort(server)
	if err != nil {
		host, service = strings.Trim(server, "[]"), "25"
	}
	port, err := strconv.Atoi(service)
	if err != nil {
		return nil, fmt.Errorf("%q is not a port", service)
	}
	addr, _ := netip.ParseAddr(host)
	policy, auth := gomail.TLSMandatory, gomail.SMTPAuthAutoDiscover
	if addr.IsLoopback() || strings.EqualFold(host, "localhost") {
		// A local relay has no TLS, or a certificate that nobody signed.
		policy, auth = gomail.NoTLS, gomail.SMTPAuthPlainNoEnc
	}
	options := []gomail.Option{gomail.WithPort(port), gomail.WithTLSPolicy(policy), gomail.WithTimeout(deliveryTimeout)}
	if port == implicitTLSPort {
		options = append(options, gomail.WithSSL())
	}
	if password != "" {
		options = append(options, gomail.WithSMTPAuth(auth), gomail.WithUsername(user), gomail.WithPassword(password))
	}
	if addr.Is6() {
		host = "[" + host + "]" // go-mail appends ":PORT" to it as it is
	}
	return gomail.NewClient(host, options...)
}

// send mails the alert to some of the recipients, and returns the error of each.
// go-mail's own sending would give up on all of them if the server rejected one.
func (m *Mail) send(ctx context.Context, a Alert, to []*mail.Address) []error {
	done := make(chan []error, 1)
	go func() {
		server, err := m.client.DialToSMTPClientWithContext(ctx)
		if err != nil {
			done <- slices.Repeat([]error{err}, len(to))
			return
		}
		defer func() { _ = server.Close() }()
		errs := m.transact(server, a, to)
		// The mail is accepted or refused by now, so a slow answer to QUIT is not worth a wait.
		_ = server.UpdateDeadline(quitTimeout)
		_ = server.Quit()
		done <- errs
	}()
	select {
	case errs := <-done:
		return errs
	case <-ctx.Done(): // the library heeds ctx only while it dials; its own timeout ends the goroutine
		return slices.Repeat([]error{errTooSlow}, len(to))
	}
}

func (m *Mail) transact(server *smtp.Client, a Alert, to []*mail.Address) []error {
	if err := server.Mail(envelope(m.from)); err != nil {
		return slices.Repeat([]error{err}, len(to))
	}
	errs := make([]error, len(to))
	for i, recipient := range to {
		errs[i] = server.Rcpt(envelope(recipient))
	}
	if !slices.Contains(errs, nil) {
		return errs
	}
	dataErr := m.writeMessage(server, a)
	for i := range errs {
		errs[i] = cmp.Or(errs[i], dataErr)
	}
	return errs
}

// envelope is an address in angle brackets, without its display name.
func envelope(a *mail.Address) string { return (&mail.Address{Address: a.Address}).String() }

func (m *Mail) writeMessage(server *smtp.Client, a Alert) error {
	message := gomail.NewMsg()
	message.FromMailAddress(m.from)
	message.ToMailAddress(m.to...)
	message.Subject(a.Subject)
	message.SetUserAgent("bossworker")
	message.SetGenHeader("Auto-Submitted", "auto-generated") // no out-of-office replies
	message.SetBodyString(gomail.TypeTextPlain, a.Body)
	data, err := server.Data()
	if err != nil {
		return err
	}
	_, err = message.WriteTo(data)
	return errors.Join(err, data.Close())
}
