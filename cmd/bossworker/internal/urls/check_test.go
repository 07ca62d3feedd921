package urls

import (
	"net/http"
	"testing"
	"time"
)

func TestRetryAfterHeader(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"": -1, "soon": -1, "-5": -1, "0": 0, "120": 2 * time.Minute, "Sun, 06 Nov 1994 08:49:37 GMT": 0,
		time.Now().Add(time.Hour).UTC().Format(http.TimeFormat): time.Hour,
	} {
		if got := retryAfter(header); got != want && (want != time.Hour || got.Round(time.Minute) != want) {
			t.Errorf("%q: got %v, want %v", header, got, want)
		}
	}
	if got := retryAfter("9999999999999"); got <= maxWait {
		t.Errorf("a huge wait overflowed to %v", got)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"example.org/a?u=http://b", "HTTP://example.org", "mailto:a@example.org", "./a.html", "/a", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if target, err := parse(text); err == nil && (target.Scheme != "http" && target.Scheme != "https" || target.Host == "") {
			t.Fatalf("%q became %v", text, target)
		}
	})
}
