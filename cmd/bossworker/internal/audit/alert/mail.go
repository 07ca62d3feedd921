package alert

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/mail"
	"net/netip"
	"os"
	"strconv"
	"strings"

	gomail "github.com/wneessen/go-mail"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const implicitTLSPort = 465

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
	if m.from, err = mail.ParseAddress(cmp.Or(s.From, "bossworker@"+cmp.Or(machine, "localhost"))); err != nil {
		return nil, fmt.Errorf("--mail-from %q: %w", s.From, err)
	}
	if m.client, err = newClient(m.server, cmp.Or(s.User, m.from.Address), s.Password); err != nil {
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
	options := []gomail.Option{gomail.WithPort(port), gomail.WithTLSPolicy(policy)}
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

func (m *Mail) send(ctx context.Context, a Alert) error {
	if m == nil {
		return nil
	}
	message := gomail.NewMsg()
	message.FromMailAddress(m.from)
	message.ToMailAddress(m.to...)
	message.Subject(a.Subject)
	message.SetUserAgent("bossworker")
	message.SetGenHeader("Auto-Submitted", "auto-generated") // no out-of-office replies
	message.SetBodyString(gomail.TypeTextPlain, a.Body)
	if err := m.client.DialAndSendWithContext(ctx, message); err != nil && !message.IsDelivered() {
		return fmt.Errorf("the alert was not mailed through %s: %s", m.server, text.Line(err.Error()))
	}
	return nil
}
