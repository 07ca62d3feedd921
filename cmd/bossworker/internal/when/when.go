// Package when reads the times that people type.
package when

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

// Layout shows a time so that it cannot be misread.
const Layout = "Mon 2006-01-02 15:04:05 MST"

// lastYear is the last whose times fit 64 bits of nanoseconds.
const lastYear = 2261

const (
	syntax = `^(?:(today|tomorrow|\d{4}[-/]\d\d?[-/]\d\d?)(?:$|t| +))?(\d\d?(?::[\d:.]+)? *(?:am|pm)?)? *(z|utc|[-+]\d\d:?\d\d)?$`
	// Countries disagree on the order of such a date's numbers.
	yearNotFirst = `^\d\d?[-/.]\d\d?([-/.]\d{2,4})?\b`
)

// To compile it in advance would slow the start of every command.
var compiledSyntax = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(syntax) })

var errSyntax = errors.New("want a time such as 02:00, 5pm, 'tomorrow 9:30' or '2031-04-30 02:00', perhaps with a zone such as +01:00")

// Parse returns the moment after now that text names. A time without a date is its
// next occurrence, a date without a time is the start of that day, and the zone is
// now's unless one is given.
func Parse(text string, now time.Time) (time.Time, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	parts := compiledSyntax().FindStringSubmatch(text)
	if parts == nil && regexp.MustCompile(yearNotFirst).MatchString(text) {
		return time.Time{}, errors.New("that date is ambiguous; write the year first, as in 2031-04-30")
	}
	if parts == nil || parts[1]+parts[2] == "" {
		return time.Time{}, errSyntax
	}
	date, clock, zone := parts[1], parts[2], parts[3]
	if zone != "" {
		location, err := parseZone(zone)
		if err != nil {
			return time.Time{}, errSyntax
		}
		now = now.In(location)
	}
	day, err := parseDate(date, now)
	if err != nil {
		return time.Time{}, err
	}
	sinceMidnight, err := parseClock(clock)
	if err != nil {
		return time.Time{}, errSyntax
	}
	reading := day.Add(sinceMidnight)
	if date == "" && !reading.After(readingAt(now)) {
		reading = reading.AddDate(0, 0, 1)
	}
	at, err := momentOf(reading, now.Location())
	if err == nil && at.Before(now) {
		err = fmt.Errorf("%s is in the past", at.Format(Layout))
	}
	return at, err
}

func parseZone(zone string) (*time.Location, error) {
	if zone == "z" || zone == "utc" {
		return time.UTC, nil
	}
	parsed, err := time.Parse("-0700", strings.ReplaceAll(zone, ":", ""))
	_, offset := parsed.Zone()
	return time.FixedZone("", offset), err
}

// A reading is what a clock and a calendar show, held as that time in UTC.
func readingAt(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// parseDate returns the reading at the start of a day.
func parseDate(date string, now time.Time) (time.Time, error) {
	today := readingAt(now).Truncate(24 * time.Hour)
	switch date {
	case "", "today":
		return today, nil
	case "tomorrow":
		return today.AddDate(0, 0, 1), nil
	}
	day, err := time.Parse("2006-1-2", strings.ReplaceAll(date, "/", "-"))
	if err != nil {
		return day, fmt.Errorf("there is no day %s", date)
	}
	if day.Year() > lastYear {
		return day, fmt.Errorf("the year may be %d at most", lastYear)
	}
	return day, nil
}

func parseClock(clock string) (sinceMidnight time.Duration, err error) {
	if clock == "" {
		return 0, nil
	}
	for _, layout := range []string{"15:04", "15:04:05", "3pm", "3:04pm", "3:04:05pm"} {
		parsed, err := time.Parse(layout, strings.ReplaceAll(clock, " ", ""))
		if err == nil {
			return parsed.Sub(time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)), nil
		}
	}
	return 0, errSyntax
}

// momentOf returns the one moment at which the clocks of a place show a reading.
func momentOf(reading time.Time, place *time.Location) (time.Time, error) {
	var moments []time.Time
	for _, days := range []int{-1, 1} { // the offsets before and after any change
		_, offset := reading.AddDate(0, 0, days).In(place).Zone()
		moment := reading.Add(-time.Duration(offset) * time.Second).In(place)
		if readingAt(moment).Equal(reading) {
			moments = append(moments, moment)
		}
	}
	const withOffset = "2006-01-02 15:04 -07:00"
	switch {
	case len(moments) == 0:
		return time.Time{}, fmt.Errorf("the clocks skip %s, for daylight saving", reading.Format("2006-01-02 15:04"))
	case len(moments) == 2 && !moments[0].Equal(moments[1]):
		return time.Time{}, fmt.Errorf("that time is ambiguous, since the clocks go back then; write '%s' or '%s'",
			moments[0].Format(withOffset), moments[1].Format(withOffset))
	}
	return moments[0], nil
}
