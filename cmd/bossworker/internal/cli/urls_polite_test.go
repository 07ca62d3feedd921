package cli

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func refuse(w http.ResponseWriter, status int, retryAfter string) {
	if retryAfter != "" {
		w.Header().Set("Retry-After", retryAfter)
	}
	w.WriteHeader(status)
}

// How close this comes to the least possible time is for scripts/bench to say.
func TestASiteThatAllowsTenASecondGetsFewMore(t *testing.T) {
	t.Parallel()
	var (
		mu               sync.Mutex
		windowEnd        time.Time
		inWindow, amount int
	)
	site := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if time.Now().After(windowEnd) {
			windowEnd, inWindow = time.Now().Add(time.Second), 0
		}
		inWindow++
		amount++
		if inWindow > 10 {
			refuse(w, http.StatusTooManyRequests, "1")
		}
	}).URL
	checkList(t, 0, pagesOf(site, 50))
	mu.Lock()
	defer mu.Unlock()
	if amount > 100 {
		t.Errorf("%d requests for 50 pages", amount)
	}
}

func TestAPauseHoldsBackItsHostAndNoOther(t *testing.T) {
	t.Parallel()
	var refused atomic.Int64
	busy := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		refused.Add(1)
		refuse(w, http.StatusServiceUnavailable, "200")
	}).URL
	// This host only redirects to the busy one, and must not be paused for that.
	free := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/moved/") {
			http.Redirect(w, r, busy+r.URL.Path, http.StatusFound)
		}
	}).URL
	r := launch(t, "urls", "-j", "4")
	for _, pages := range [][]string{pagesOf(busy, 100), pagesOf(free+"/moved", 100), pagesOf(free, 300)} {
		r.send(strings.Join(pages, "\n") + "\n")
	}
	for range 300 {
		if line := r.line(); !strings.HasPrefix(line, "exists\t"+free) {
			t.Fatalf("got %s", line)
		}
	}
	if n := refused.Load(); n > 4 {
		t.Errorf("%d requests at -j 4 to a host that asked for a pause", n)
	}
}

func TestA429WithoutATimeIsWaitedOut(t *testing.T) {
	t.Parallel()
	var first atomic.Pointer[time.Time]
	site := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		if first.CompareAndSwap(nil, new(time.Now())) {
			refuse(w, http.StatusTooManyRequests, "")
		} else if waited := time.Since(*first.Load()); waited < time.Second {
			t.Errorf("asked again after %v", waited)
		}
	}).URL
	checkList(t, 0, []string{site})
}

func TestAHostThatAsksForTooLongIsLeftAlone(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	site := serveHTTP(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		refuse(w, http.StatusTooManyRequests, "3600")
	}).URL
	results := checkList(t, 1, pagesOf(site, 2000), "-j", "1", "--attempts", "3")
	if got := results[0].Error; got != "HTTP 429 Too Many Requests; retry after 1h0m0s" || requests.Load() != 1 {
		t.Errorf("got %q after %d requests", got, requests.Load())
	}
	for _, r := range results[1:] {
		if r.Verdict != "unknown" || !strings.HasPrefix(r.Error, "not checked") {
			t.Fatalf("got %+v", r)
		}
	}
}

func TestPerHostLimitsEachHostRedirectsIncluded(t *testing.T) {
	t.Parallel()
	var active, arrived atomic.Int64
	full := make(chan struct{})
	limited := serveHTTP(t, func(_ http.ResponseWriter, r *http.Request) {
		defer active.Add(-1)
		if n := active.Add(1); n > 3 {
			t.Errorf("%d requests at once", n)
		}
		if arrived.Add(1) == 3 {
			close(full)
		}
		select {
		case <-full:
			time.Sleep(time.Millisecond) // so that requests overlap
		case <-r.Context().Done():
		}
	}).URL
	redirecting := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, limited+"/moved"+r.URL.Path, http.StatusFound)
	}).URL
	checkList(t, 0, append(pagesOf(redirecting, 60), pagesOf(limited, 60)...), "--per-host", "3")
}
