package fleet

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"strings"
	"sync/atomic"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

// Mailbox is an SMTP server. It needs no fleet, and no privileges. Each event of
// its log is one message, decoded: "Name: value" lines, an empty line and the body.
// The first lines, Login, TLS and Rcpt, describe the delivery.
type Mailbox struct {
	Log     *Log
	Address string
	// BeforeRecipient, if set, is called with each recipient. An error rejects that one.
	BeforeRecipient atomic.Pointer[func(to string) error]
	server          *smtp.Server
}

// Password is the only one that a Mailbox accepts. It also takes mail without a login.
const Password = "open sesame"

// NewMailbox listens on a free port of host. With a certificate, it offers STARTTLS.
func NewMailbox(host string, certificates ...tls.Certificate) (*Mailbox, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, err
	}
	m := &Mailbox{Log: newLog(), Address: listener.Addr().String()}
	m.server = smtp.NewServer(smtp.BackendFunc(func(c *smtp.Conn) (smtp.Session, error) {
		return &delivery{box: m, conn: c}, nil
	}))
	m.server.AllowInsecureAuth = true
	if len(certificates) > 0 {
		m.server.TLSConfig = &tls.Config{Certificates: certificates}
	}
	go func() { _ = m.server.Serve(listener) }()
	return m, nil
}

// Close stops the server.
func (m *Mailbox) Close() { _ = m.server.Close() }

type delivery struct {
	box  *Mailbox
	conn *smtp.Conn
	user string
	to   []string
}

func (*delivery) AuthMechanisms() []string { return []string{sasl.Plain} }

func (d *delivery) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if password != Password {
			return errors.New("wrong password")
		}
		d.user = user
		return nil
	}), nil
}

func (*delivery) Mail(string, *smtp.MailOptions) error { return nil }

func (d *delivery) Rcpt(to string, _ *smtp.RcptOptions) error {
	if check := d.box.BeforeRecipient.Load(); check != nil {
		if err := (*check)(to); err != nil {
			return err
		}
	}
	d.to = append(d.to, to)
	return nil
}

func (d *delivery) Data(r io.Reader) error {
	message, err := mail.ReadMessage(r)
	if err != nil {
		return err
	}
	_, secure := d.conn.TLSConnectionState()
	text := fmt.Sprintf("Login: %s\nTLS: %t\nRcpt: %s\n", d.user, secure, strings.Join(d.to, " "))
	for name := range message.Header {
		value, err := new(mime.WordDecoder).DecodeHeader(message.Header.Get(name))
		if err != nil {
			return err
		}
		text += name + ": " + value + "\n"
	}
	body, err := io.ReadAll(quotedprintable.NewReader(message.Body))
	if err == nil {
		d.box.Log.add(text + "\n" + strings.ReplaceAll(string(body), "\r\n", "\n"))
	}
	return err
}

func (d *delivery) Reset()      { d.to = nil }
func (*delivery) Logout() error { return nil }
