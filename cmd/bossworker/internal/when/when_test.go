package when

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestParse(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	// The clocks go forward in the night that follows.
	now := time.Date(2031, 3, 29, 14, 0, 0, 0, berlin)
	for text, want := range map[string]string{
		"15:00":                     "Sat 2031-03-29 15:00:00 CET",
		" 5 PM ":                    "Sat 2031-03-29 17:00:00 CET",
		"12:30am":                   "Sun 2031-03-30 00:30:00 CET",
		"14:00":                     "Sun 2031-03-30 14:00:00 CEST",
		"Tomorrow 9:30:15":          "Sun 2031-03-30 09:30:15 CEST",
		"2031-04-30":                "Wed 2031-04-30 00:00:00 CEST",
		"2031/4/30 2:00":            "Wed 2031-04-30 02:00:00 CEST",
		"2031-04-30T02:00:00.5Z":    "Wed 2031-04-30 02:00:00 UTC",
		"13:30 utc":                 "Sat 2031-03-29 13:30:00 UTC",
		"2031-10-26 02:30 +01:00":   "Sun 2031-10-26 02:30:00 +0100",
		"02:30":                     "the clocks skip 2031-03-30 02:30",
		"2031-10-26 02:30":          "'2031-10-26 02:30 +02:00' or '2031-10-26 02:30 +01:00'",
		"04/05/2031 02:00":          "ambiguous",
		"4.5.31":                    "ambiguous",
		"today 13:00":               "in the past",
		"2031-03-29":                "in the past",
		"2031-02-30":                "there is no day",
		"9999-01-01":                "at most",
		"25:00":                     "want a time",
		"5":                         "want a time",
		"":                          "want a time",
		"2031-04-30T02:00:00+99:00": "want a time",
	} {
		at, err := Parse(text, now)
		got := at.Format(Layout)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// What is accepted lies ahead, fits the stored form, and is the time that submit shows.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{"02:00", "5 pm", "tomorrow 9:30:15.5", "2031/4/30T2:00 -23:59", "2261-12-31 23:59z", "04/05/2031"} {
		f.Add(seed)
	}
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		f.Fatal(err)
	}
	now := time.Date(2031, 3, 29, 14, 0, 0, 0, berlin)
	f.Fuzz(func(t *testing.T, text string) {
		at, err := Parse(text, now)
		if err != nil {
			return
		}
		again, err := Parse(at.UTC().Format(time.RFC3339Nano), now)
		if at.UTC().Year() > lastYear { // a zone has moved it into the next
			again, err = at, nil
		}
		if at.Before(now) || !time.Unix(0, at.UnixNano()).Equal(at) || !again.Equal(at) {
			t.Errorf("%q is %v, which is read again as %v (%v)", text, at, again, err)
		}
	})
}
