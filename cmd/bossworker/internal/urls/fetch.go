package urls

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/bossworker/bossworker/client"
)

// Workers is the size of the pool. Its jobs only wait, and in one process they
// share connections and know which hosts have asked for a pause.
const Workers = 1

const (
	// A body is read only to keep its connection, which is not worth more than this.
	maxDrain     = 64 << 10
	maxDrainTime = 100 * time.Millisecond
)

// Settings apply to every request.
type Settings struct {
	// Headers replace the default ones of the same name. An empty value removes one.
	Headers http.Header
	// Timeout is that of a request, or zero for none.
	Timeout time.Duration
}

// AddHeader takes "Name: value". Its error does not repeat the value, which may be a secret.
func (s *Settings) AddHeader(line string) error {
	name, value, found := strings.Cut(line, ":")
	if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
		return errors.New(`write a header as "Name: value", on one line`)
	}
	if s.Headers == nil {
		s.Headers = http.Header{}
	}
	s.Headers.Add(name, strings.TrimSpace(value))
	return nil
}

// ForWorkers is the settings as the pool's configuration takes them.
func (s Settings) ForWorkers() client.LocalConfig { return thisFetcher.With(s) }

// request is a job: one GET, with no redirect followed. Equal requests share one response.
type request struct {
	URL address
	// Cookie is the value of that header, from the redirects that led here.
	Cookie string
	// OtherSite is set once a redirect has left the listed URL's site.
	OtherSite bool
}

// response is what matters of a server's answer.
type response struct {
	Status int
	// Location and SetCookies are kept only for a redirect.
	Location   string
	SetCookies []string
	// GiveUpFor, unless zero, is how long the host is not to be asked again.
	GiveUpFor time.Duration
}

// fetcher is the state of a worker.
type fetcher struct {
	transport *http.Transport
	// The first has the user's headers, and the second is for other sites.
	headers, defaultHeaders http.Header
	refusals                refusals
}

var (
	thisFetcher = client.DefineLocal("urls", newFetcher, nil)

	// fetchTask fails unless the page exists or redirects.
	fetchTask = client.Define("url", func(ctx context.Context, r request) (response, error) {
		return thisFetcher.Get(ctx).fetch(ctx, r)
	}).KeyBy(func(r request) string { return r.URL.host() })
)

func newFetcher(_ context.Context, s Settings) (*fetcher, error) {
	f := &fetcher{transport: newTransport(s.Timeout), defaultHeaders: http.Header{
		"User-Agent": {"bossworker (link checker)"},
		// Some sites answer 404 unless they can serve what these ask for.
		"Accept":          {"text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"},
		"Accept-Language": {"en-US,en;q=0.9,*;q=0.5"},
		"Accept-Encoding": {"gzip, deflate"},
	}}
	f.headers = maps.Clone(f.defaultHeaders)
	for name, values := range s.Headers {
		f.headers[name] = values
		if values[0] == "" && name != "User-Agent" { // without which net/http sends its own
			delete(f.headers, name)
		}
	}
	return f, nil
}

// newTransport keeps the default's proxy variables, TLS checks and HTTP/2.
func newTransport(timeout time.Duration) *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 512, 512
	t.IdleConnTimeout = 15 * time.Second // a firewall may drop an older one without a word
	t.DisableCompression = true
	t.TLSHandshakeTimeout = time.Minute // a handshake outlives the job that gave up on it
	t.MaxResponseHeaderBytes = 1 << 20
	// All requests to a host share one HTTP/2 connection. If that goes silent, it
	// must be found out in time for them to try a new one.
	silence := 5 * time.Second
	if timeout > 0 {
		silence = min(silence, max(timeout/4, 250*time.Millisecond))
	}
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: silence, PingTimeout: silence}
	t.TLSClientConfig = &tls.Config{Renegotiation: tls.RenegotiateOnceAsClient} // as older IIS servers ask
	return t
}

func (f *fetcher) fetch(ctx context.Context, r request) (response, error) {
	host := r.URL.host()
	if giveUpFor := f.refusals.givenUpFor(host); giveUpFor > 0 {
		return response{GiveUpFor: giveUpFor}, client.Permanent(errGivenUp)
	}
	status, header, err := f.get(ctx, r)
	// net/http does not export this error.
	if err != nil && strings.Contains(err.Error(), "client connection lost") {
		status, header, err = f.get(ctx, r)
	}
	if err != nil {
		return response{}, err
	}
	result := response{Status: status}
	if isRedirect(status) {
		result.Location, result.SetCookies = header.Get("Location"), header.Values("Set-Cookie")
	}
	verdict := verdictOf(status)
	if verdict == Exists || result.Location != "" {
		f.refusals.forget(host)
		return result, nil
	}
	err = errors.New(strings.TrimSpace(fmt.Sprint("HTTP ", status, " ", http.StatusText(status))))
	wait, hasWait := retryAfter(header)
	if verdict == Unknown && (hasWait || status == http.StatusTooManyRequests) {
		result.GiveUpFor, err = f.refusals.add(host, wait, client.Job(ctx).Attempt, err)
		return result, err
	}
	f.refusals.forget(host)
	if verdict == Missing {
		err = client.Permanent(err)
	}
	return result, err
}

func isRedirect(status int) bool {
	return status == 301 || status == 302 || status == 303 || status == 307 || status == 308
}

// get returns the status and the headers of the answer. It asks with GET, the only question
// that every server answers truly: to HEAD some say 405, 404 or nothing, and some
// say 200 of any path.
func (f *fetcher) get(ctx context.Context, r request) (int, http.Header, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	answer, err := f.transport.RoundTrip(f.newRequest(r).WithContext(ctx))
	if err != nil {
		return 0, nil, err
	}
	if answer.Body != http.NoBody && answer.ContentLength <= maxDrain {
		timer := time.AfterFunc(maxDrainTime, cancel)
		_, _ = io.CopyN(io.Discard, answer.Body, maxDrain+1)
		timer.Stop()
	}
	_ = answer.Body.Close()
	return answer.StatusCode, answer.Header, nil
}

func (f *fetcher) newRequest(r request) *http.Request {
	p := r.URL.split()
	header := f.headers
	if r.OtherSite {
		header = f.defaultHeaders
	}
	if p.userinfo != "" || r.Cookie != "" {
		header = withCredentials(header, p.userinfo, r.Cookie)
	}
	target, exact := p.forNetHTTP()
	built := &http.Request{Method: http.MethodGet, URL: target, Header: header, Host: header.Get("Host")}
	if exact {
		return built
	}
	// Opaque is sent as it is, or as a whole URL if it begins with two slashes.
	// That is the form which a proxy needs, and which any server must accept.
	target.Opaque = target.RawPath
	proxy, _ := f.transport.Proxy(built) // RoundTrip reports the error
	if proxy != nil && p.scheme == "http" && strings.HasPrefix(proxy.Scheme, "http") || strings.HasPrefix(target.RawPath, "//") {
		target.Opaque = "//" + p.host + target.RawPath
	}
	return built
}

func withCredentials(shared http.Header, userinfo, cookie string) http.Header {
	header := shared.Clone()
	if userinfo != "" && header.Get("Authorization") == "" {
		user, password, _ := strings.Cut(userinfo, ":")
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(unescape(user+":"+password))))
	}
	if cookie != "" {
		header.Set("Cookie", strings.Join(append(header.Values("Cookie"), cookie), "; "))
	}
	return header
}
