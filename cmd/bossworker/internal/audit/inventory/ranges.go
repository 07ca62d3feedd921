package inventory

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	maxNameLength = 253
	// letters is the order in which Ansible counts them.
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// hasRange is false of an IPv6 address in brackets.
func hasRange(s string) bool { return strings.Contains(s, "[") && !isAddress(s) }

// expand lists the names that a pattern stands for, with its last range changing
// fastest. Ranges are ClusterShell's, as in [01-20,25,30-40/2], or Ansible's, as
// in [01:20], [30:40:2] and [a:f].
func expand(pattern string) ([]string, error) {
	if !hasRange(pattern) {
		return []string{pattern}, nil
	}
	names := []string{""}
	for rest := pattern; rest != ""; {
		literal, afterOpening, opened := strings.Cut(rest, "[")
		set, afterClosing, closed := strings.Cut(afterOpening, "]")
		if opened != closed {
			return nil, fmt.Errorf("%.80q has a [ without a ]", pattern)
		}
		items := []string{""}
		if opened {
			var err error
			items, err = expandSet(set, maxHosts/len(names))
			if err != nil {
				return nil, fmt.Errorf("the range in %.80q: %w", pattern, err)
			}
		}
		if len(names[0])+len(literal) > maxNameLength {
			return nil, fmt.Errorf("%.80q is too long for a host name", pattern)
		}
		longer := make([]string, 0, len(names)*len(items))
		for _, name := range names {
			for _, item := range items {
				longer = append(longer, name+literal+item)
			}
		}
		names, rest = longer, afterClosing
	}
	return names, nil
}

// expandSet lists what stands between one pair of brackets, up to most items.
func expandSet(set string, most int) ([]string, error) {
	var items []string
	for text := range strings.SplitSeq(set, ",") {
		s, err := parseSpan(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		if (s.last-s.first)/s.step >= most-len(items) {
			return nil, errTooMany
		}
		for n := s.first; n <= s.last; n += s.step {
			items = append(items, s.format(n))
		}
	}
	return items, nil
}

// span is evenly spaced numbers, or positions in letters.
type span struct {
	first, last, step int
	// width is what numbers are padded to with zeros.
	width      int
	alphabetic bool
}

func (s span) format(n int) string {
	if s.alphabetic {
		return letters[n : n+1]
	}
	return fmt.Sprintf("%0*d", s.width, n)
}

var errBadSpan = errors.New("write it as [1-20], [01-20,25], [1:20] or [a:f]")

func parseSpan(text string) (span, error) {
	first, last, step := splitSpan(text)
	s := span{width: len(first), alphabetic: isLetter(first) && isLetter(last)}
	var firstErr, lastErr, stepErr error
	s.step, stepErr = parseCount(step)
	if s.alphabetic {
		s.first, s.last = strings.Index(letters, first), strings.Index(letters, last)
	} else {
		s.first, firstErr = parseCount(first)
		s.last, lastErr = parseCount(last)
	}
	switch {
	case errors.Join(firstErr, lastErr, stepErr) != nil || s.step == 0:
		return s, errBadSpan
	case s.first > s.last:
		return s, fmt.Errorf("%s comes after %s", first, last)
	case s.format(s.last) != last:
		return s, fmt.Errorf("%s and %s are padded differently", first, last)
	}
	return s, nil
}

func splitSpan(text string) (first, last, step string) {
	rangeMark, stepMark := "-", "/"
	if strings.Contains(text, ":") {
		rangeMark, stepMark = ":", ":"
	}
	first, rest, isRange := strings.Cut(text, rangeMark)
	if !isRange {
		return text, text, "1"
	}
	if first == "" && rangeMark == ":" {
		first = "0"
	}
	last, step, hasStep := strings.Cut(rest, stepMark)
	if !hasStep {
		step = "1"
	}
	return first, last, step
}

func isLetter(s string) bool { return len(s) == 1 && strings.Contains(letters, s) }

// parseCount takes digits only, and few enough that no sum of two overflows.
func parseCount(s string) (int, error) {
	const maxDigits = 18
	if len(s) > maxDigits {
		return 0, errBadSpan
	}
	n, err := strconv.ParseUint(s, 10, strconv.IntSize-2)
	return int(n), err
}

// splitOutsideRanges is strings.FieldsFunc, except that nothing between brackets separates.
func splitOutsideRanges(s string, separates func(rune) bool) []string {
	var fields []string
	start, inRange := 0, false
	for i, r := range s {
		switch {
		case r == '[' || r == ']':
			inRange = r == '['
		case !inRange && separates(r):
			if i > start {
				fields = append(fields, s[start:i])
			}
			start = i + len(string(r))
		}
	}
	if start < len(s) {
		fields = append(fields, s[start:])
	}
	return fields
}
