// Package urls finds out whether pages exist.
package urls

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Verdicts.
const (
	Exists  = "exists"  // 2xx, after redirects
	Missing = "missing" // 404 or 410
	Unknown = "unknown" // anything else
)

const (
	userAgent = "bossworker (link checker)"
	// A body is read only to keep its connection, which is not worth more than this.
	maxDrain     = 64 << 10
	maxDrainTime = 100 * time.Millisecond
	maxRedirects = 20
)

// Answer is what a server said of a page.
type Answer struct {
	HTTPStatus int    // 0 if it said nothing
	Location   string // where redirects led, if there were any
}

// Verdict is Exists, Missing or Unknown.
func (a Answer) Verdict() string {
	switch {
	case a.HTTPStatus/100 == 2:
		return Exists
	case a.HTTPStatus == http.StatusNotFound, a.HTTPStatus == http.StatusGone:
		return Missing
	}
	return Unknown
}

// transport is shared by a worker's jobs. It keeps the default's proxy
// variables, TLS checks and HTTP/2.
var transport = sync.OnceValue(func() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 512, 512
	t.DisableCompression = true
	t.TLSHandshakeTimeout = time.Minute // a handshake outlives the job that gave up on it
	t.MaxResponseHeaderBytes = 1 << 20
	return t
})

// fetch asks with GET, the only question that every server answers truly: to
// HEAD some say 405, 404 or nothing, and some say 200 of any path. The error is
// nil only if the page exists; wait is the server's Retry-After, or negative.
func fetch(ctx context.Context, target *url.URL) (answer Answer, wait time.Duration, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	request := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{"User-Agent": {userAgent}, "Accept": {"*/*"}}}
	response, err := (&http.Client{Transport: transport(), CheckRedirect: new(redirects).follow}).Do(request.WithContext(ctx))
	if err != nil {
		return answer, -1, errors.Unwrap(err) // without the URL, so that equal causes fold
	}
	if response.Body != http.NoBody && response.ContentLength <= maxDrain {
		timer := time.AfterFunc(maxDrainTime, cancel)
		_, _ = io.CopyN(io.Discard, response.Body, maxDrain+1)
		timer.Stop()
	}
	_ = response.Body.Close()

	answer.HTTPStatus = response.StatusCode
	if response.Request.Response != nil {
		answer.Location = response.Request.URL.Redacted()
	}
	if answer.Verdict() == Exists {
		return answer, -1, nil
	}
	return answer, retryAfter(response.Header.Get("Retry-After")),
		errors.New(strings.TrimSpace(fmt.Sprint("HTTP ", response.StatusCode, " ", http.StatusText(response.StatusCode))))
}

// redirects keeps cookies for the length of one check, since some sites send a
// visitor round until it shows one. Most checks never need the jar.
type redirects struct{ jar *cookiejar.Jar }

func (r *redirects) follow(next *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return fmt.Errorf("more than %d redirects", maxRedirects)
	}
	if r.jar == nil {
		r.jar, _ = cookiejar.New(nil)
	}
	r.jar.SetCookies(via[len(via)-1].URL, next.Response.Cookies())
	for _, cookie := range r.jar.Cookies(next.URL) {
		next.AddCookie(cookie)
	}
	return nil
}

func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 64); err == nil {
		return time.Duration(min(seconds, math.MaxInt32)) * time.Second
	}
	if at, err := http.ParseTime(header); err == nil {
		return max(0, time.Until(at))
	}
	return -1
}

// parse takes a URL as a browser's address bar would: example.org/a means https.
func parse(text string) (*url.URL, error) {
	if scheme, _, ok := strings.Cut(text, "://"); !ok || strings.ContainsAny(scheme, "/?") {
		if host, _, _ := strings.Cut(text, "/"); strings.ContainsAny(host, ".:") && host[0] != '.' && !strings.Contains(host, "@") {
			text = "https://" + text
		}
	}
	target, err := url.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("not a URL: %w", errors.Unwrap(err))
	}
	if target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" {
		return nil, errors.New("not an http or https URL")
	}
	target.RawQuery = strings.ReplaceAll(target.RawQuery, " ", "%20")
	return target, nil
}
