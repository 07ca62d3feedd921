package urls

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/bossworker/bossworker/client"
)

const (
	// maxPauses is how often we wait for a host that gives no other answer in between.
	maxPauses = 5
	// maxWait is how long those pauses may take together.
	maxWait = 5 * time.Minute
	// maxRefusals ends one page that is refused every time, on a host that serves others.
	maxRefusals = 8
	// firstPause is for a 429 that names no time. It doubles with each pause.
	firstPause = time.Second
	// minGiveUp is how long a host is left alone at least, once we have given up on it.
	minGiveUp = time.Minute
)

var errGivenUp = errors.New("not checked, because the host refuses further requests")

// refusals follows the hosts whose last answer was a 429 or had Retry-After, to
// decide when waiting is of no more use. The pool does the waiting and the
// slowing down. The zero value is ready, and safe for concurrent use.
type refusals struct {
	mu    sync.Mutex
	hosts map[string]*refusingHost
}

type refusingHost struct {
	pauses int
	// since is when the first pause began, and until is when the last one ends.
	since, until time.Time
	givenUp      bool
}

// add counts a refusal that asks for a wait, which is zero if it names none. It
// returns the job's error and, if the host is given up, for how long.
func (r *refusals) add(host string, wait time.Duration, attempt int, refusal error) (giveUpFor time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	h := r.hosts[host]
	if h == nil {
		h = &refusingHost{since: now}
		if r.hosts == nil {
			r.hosts = map[string]*refusingHost{}
		}
		r.hosts[host] = h
	}
	// The requests that were under way when a pause began belong to that pause.
	if !now.Before(h.until) {
		h.pauses++
	}
	if wait > 0 {
		refusal = fmt.Errorf("%w; retry after %s", refusal, wait.Round(time.Second))
	} else {
		wait = firstPause << (h.pauses - 1)
	}
	h.givenUp = h.givenUp || h.pauses > maxPauses || now.Sub(h.since)+wait > maxWait+time.Second
	if h.givenUp {
		wait = max(wait, minGiveUp)
	}
	if end := now.Add(wait); end.After(h.until) {
		h.until = end
	}
	switch {
	case h.givenUp:
		return h.until.Sub(now), client.Permanent(refusal)
	case attempt >= maxRefusals:
		return 0, client.Permanent(refusal)
	}
	return 0, client.Throttle(refusal, wait)
}

// forget notes that a host has given another answer.
func (r *refusals) forget(host string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if h := r.hosts[host]; h != nil && !h.givenUp {
		delete(r.hosts, host)
	}
}

// givenUpFor returns how much longer a host is not to be asked, or zero.
func (r *refusals) givenUpFor(host string) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.hosts[host]
	if h == nil || !h.givenUp {
		return 0
	}
	left := time.Until(h.until)
	if left <= 0 {
		delete(r.hosts, host)
	}
	return max(left, 0)
}

// retryAfter reads that header. A date counts from the server's own Date, since its clock may be wrong.
func retryAfter(header http.Header) (wait time.Duration, valid bool) {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds >= 0 {
		return time.Duration(min(seconds, math.MaxInt32) * float64(time.Second)), true
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0, false
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return min(max(at.Sub(now), 0), math.MaxInt32*time.Second), true
}
