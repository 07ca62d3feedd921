package urls

import (
	"encoding/hex"
	"net/http"
	"net/http/cookiejar"
	"strings"
)

// Browsers ignore a larger cookie, and keep about this many for a site.
const (
	maxCookieSize = 4096
	maxCookies    = 180
)

// cookies are those of one chain of redirects: some sites send a visitor round
// until it shows one. The zero value is ready.
//
// net/http drops a cookie that has quotes, backslashes or non-ASCII text, as JSON
// does, whereas browsers return it as it came. So the jar only decides where each
// cookie goes, and holds its name and value in hexadecimal.
type cookies struct {
	jar *cookiejar.Jar
}

// store takes the Set-Cookie headers of a response.
func (c *cookies) store(from address, headers []string) {
	var parsed []*http.Cookie
	for _, header := range headers[:min(len(headers), maxCookies)] {
		pair, attributes, _ := strings.Cut(header, ";")
		name, value, named := strings.Cut(pair, "=")
		if !named {
			name, value = "", name
		}
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		if name != "" {
			value = name + "=" + value
		}
		cookie, err := http.ParseSetCookie("_" + hex.EncodeToString([]byte(name)) + "=" + hex.EncodeToString([]byte(value)) + ";" + attributes)
		if err == nil && value != "" && len(value) <= maxCookieSize {
			parsed = append(parsed, cookie)
		}
	}
	if len(parsed) == 0 {
		return
	}
	if c.jar == nil {
		c.jar, _ = cookiejar.New(nil) // which cannot fail
	}
	u, _ := from.split().forNetHTTP()
	c.jar.SetCookies(u, parsed)
}

// header returns the value of the Cookie header for a request.
func (c *cookies) header(to address) string {
	if c.jar == nil {
		return ""
	}
	u, _ := to.split().forNetHTTP()
	var pairs []string
	for _, cookie := range c.jar.Cookies(u) {
		pair, _ := hex.DecodeString(cookie.Value)
		pairs = append(pairs, string(pair))
	}
	return strings.Join(pairs[:min(len(pairs), maxCookies)], "; ")
}
