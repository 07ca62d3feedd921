package urls

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	whatwgerrors "github.com/nlnwa/whatwg-url/errors"
	whatwg "github.com/nlnwa/whatwg-url/url"
)

// maxLength is twice what the most generous of the common servers take.
const maxLength = 128 << 10

var errNotHTTP = errors.New("not an http or https URL")

// address is an http or https URL as the WHATWG standard serialises it, without
// its fragment. Two spellings of one page have the same address.
type address string

// parse takes a URL as a browser's address bar would: example.org/a means https.
func parse(text string) (address, error) {
	if lacksScheme(text) {
		text = "https://" + text
	}
	return resolve("", text)
}

func lacksScheme(text string) bool {
	host := text
	if end := strings.IndexAny(text, `/\?#`); end >= 0 {
		host = text[:end]
	}
	name, port, hasPort := strings.Cut(host, ":")
	switch {
	case host == "" || host[0] == '.' || strings.ContainsAny(host, "@ \t,;|\""):
		return false
	case hasPort:
		return strings.HasPrefix(name, "[") || port != "" && strings.Trim(port, "0123456789") == ""
	}
	return strings.Contains(host, ".")
}

// resolve returns the address that a reference leads to from base, which may be empty.
func resolve(base address, reference string) (address, error) {
	if len(reference) > maxLength {
		return "", fmt.Errorf("the URL is longer than %d KiB", maxLength>>10)
	}
	parsed, err := whatwg.ParseRef(string(base), escapeInvalidBytes(reference))
	switch {
	case whatwgerrors.Type(err) == whatwgerrors.MissingSchemeNonRelativeURL:
		return "", errNotHTTP
	case err != nil: // its own text has the URL, password and all
		return "", fmt.Errorf("not a URL: %s", whatwgerrors.Type(err))
	case parsed.Scheme() != "http" && parsed.Scheme() != "https":
		return "", errNotHTTP
	}
	return address(parsed.Href(true)), nil
}

// escapeInvalidBytes keeps the bytes of a text that is not UTF-8, as browsers do
// with a Location header in an older encoding.
func escapeInvalidBytes(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&escaped, "%%%02X", text[0])
		} else {
			escaped.WriteString(text[:size])
		}
		text = text[size:]
	}
	return escaped.String()
}

// parts are the pieces of an address, each still percent-encoded.
type parts struct {
	scheme, userinfo string
	// host includes the port, unless that is the scheme's usual one.
	host string
	// target is the path and the query.
	target string
}

// split relies on the serialised form, in which each delimiter has one meaning.
func (a address) split() parts {
	scheme, rest, _ := strings.Cut(string(a), "://")
	slash := strings.IndexByte(rest, '/')
	p := parts{scheme: scheme, host: rest[:slash], target: rest[slash:]}
	if userinfo, host, found := strings.Cut(p.host, "@"); found {
		p.userinfo, p.host = userinfo, host
	}
	return p
}

func (a address) host() string { return a.split().host }

// sameSite reports whether headers that were meant for a may go to next: it has
// the same origin, or is the https form of it.
func (a address) sameSite(next address) bool {
	from, to := a.split(), next.split()
	return from.host == to.host && (from.scheme == to.scheme || to.scheme == "https")
}

// forNetHTTP is the address for package net/http, without the user and password.
// It returns false if net/http would spell the path otherwise than a browser.
func (p parts) forNetHTTP() (u *url.URL, exact bool) {
	path, query, hasQuery := strings.Cut(p.target, "?")
	u = &url.URL{Scheme: p.scheme, Host: p.host, Path: unescape(path), RawPath: path, RawQuery: query, ForceQuery: hasQuery}
	return u, u.EscapedPath() == path
}

// unescape leaves a percent sign that begins no escape as it is.
func unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	var plain strings.Builder
	for i := 0; i < len(s); i++ {
		decoded, err := url.PathUnescape(s[i:min(i+3, len(s))])
		if s[i] == '%' && err == nil {
			plain.WriteString(decoded)
			i += 2
		} else {
			plain.WriteByte(s[i])
		}
	}
	return plain.String()
}

// Redact hides the password in a text that is, or was meant to be, a URL. A user
// name without a password is hidden too, since it is usually a token.
func Redact(text string) string {
	if !strings.Contains(text, "@") {
		return text
	}
	start := 0
	if slashes := strings.IndexAny(text, `/\`); slashes >= 0 && !strings.Contains(text[:slashes], "@") && (slashes == 0 || text[slashes-1] == ':') {
		start = len(text) - len(strings.TrimLeft(text[slashes:], `/\`))
	}
	authority := text[start:]
	// Where a password has a bare / or #, the text is no URL, and we cannot tell where the host begins.
	_, invalid := parse(text)
	if end := strings.IndexAny(authority, `/\?#`); end >= 0 && invalid == nil {
		authority = authority[:end]
	}
	at := strings.LastIndexByte(authority, '@')
	colon := strings.IndexByte(authority[:max(at, 0)], ':')
	if at < 0 || colon < 0 && start == 0 || strings.HasPrefix(text, "mailto:") {
		return text
	}
	return text[:start+colon+1] + "xxxxx" + text[start+at:]
}
