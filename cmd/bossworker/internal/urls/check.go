// Package urls finds out whether pages exist.
//
// A job is one request, and its key is the host. Redirects are followed here in
// the application, by further jobs. So every request counts against the limits of
// the host that really gets it, and equal requests share one job.
package urls

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/bossworker/bossworker/client"
)

// Verdicts.
const (
	Exists  = "exists"  // 2xx, after redirects
	Missing = "missing" // 404 or 410
	Unknown = "unknown" // anything else
)

const maxRedirects = 20

// Entry is one URL of a list.
type Entry struct {
	Text string
	// Fault, if not empty, says why the text may not be the URL that was meant.
	Fault string
}

// Answer is what the servers said of a URL.
type Answer struct {
	HTTPStatus int    // 0 if the last one said nothing
	Location   string // where redirects led, if there were any; with any password
	// Earlier are the attempts that were made for this URL before its last one.
	Earlier []client.Attempt
}

// Verdict is Exists, Missing or Unknown.
func (a Answer) Verdict() string { return verdictOf(a.HTTPStatus) }

func verdictOf(status int) string {
	switch {
	case status/100 == 2:
		return Exists
	case status == http.StatusNotFound, status == http.StatusGone:
		return Missing
	}
	return Unknown
}

// Result is the result for an entry. Its times, slot and attempts are those of the last
// request that was made for it, and are zero if other entries' requests served it.
type Result = client.Result[Entry, Answer]

// check is an entry on its way through redirects.
type check struct {
	result Result
	// request is the one whose outcome it needs next. Its URL is empty if the entry has none.
	request request
	// redirected are the requests before that.
	redirected []request
	cookies    cookies
}

func newCheck(index int, entry Entry) *check {
	c := &check{result: Result{In: entry, Index: index}}
	if entry.Fault != "" {
		c.fail(entry.Fault)
		return c
	}
	var err error
	c.request.URL, err = parse(entry.Text)
	if err != nil {
		c.fail(err.Error())
	}
	return c
}

func (c *check) fail(message string) {
	c.result.Err = &client.JobError{Status: client.StatusFailed, Message: message}
}

// noteJob records a job that ran for this check.
func (c *check) noteJob(job *client.Result[request, response]) {
	r := &c.result
	if !r.Start.IsZero() {
		r.Out.Earlier = append(r.Out.Earlier, client.Attempt{Start: r.Start, Duration: r.Duration, Slot: r.Slot, Status: client.StatusOK})
	}
	r.Out.Earlier = append(r.Out.Earlier, job.Earlier()...)
	r.Start, r.Duration, r.Slot, r.Attempts = job.Start, job.Duration, job.Slot, job.Attempts
}

// advance takes the outcome of c.request, and returns false if the check has
// ended. Otherwise c.request is now where the redirect leads.
func (c *check) advance(o *outcome) bool {
	if o.err != nil || o.response.Location == "" {
		c.result.Out.HTTPStatus, c.result.Err = o.response.Status, o.err
		return false
	}
	if len(c.redirected) == maxRedirects {
		c.fail(fmt.Sprintf("more than %d redirects", maxRedirects))
		return false
	}
	from := c.request
	to, err := resolve(from.URL, o.response.Location)
	if err != nil {
		c.fail("a redirect leads nowhere: " + err.Error())
		return false
	}
	c.cookies.store(from.URL, o.response.SetCookies)
	c.redirected = append(c.redirected, from)
	c.request = request{URL: to, Cookie: c.cookies.header(to), OtherSite: from.OtherSite || !from.URL.sameSite(to)}
	c.result.Out.Location = string(to)
	return true
}

// isRepeating is true if a redirect has led back to an earlier request. The server
// may answer it differently this time, so the earlier outcome must not be used.
func (c *check) isRepeating() bool { return slices.Contains(c.redirected, c.request) }
