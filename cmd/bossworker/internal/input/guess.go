package input

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// A spreadsheet often has rows that are about its data, and not part of it. The
// functions here recognise one only where the other rows confirm it. Even so a caller
// should ask the user, and not drop it.

// Totals finds the rows of totals in a table. Its zero value is ready.
type Totals struct {
	all, section []number // the sums by column: from the top, and since the last row of totals
	rows         int
}

// A number is a cell read with a decimal point, and with a decimal comma.
type number [2]float64

// Add takes the next row. It reports whether that is a word such as "Total", followed
// by the sums of the numbers above.
func (t *Totals) Add(row []string) bool {
	for len(t.all) < len(row) {
		t.all, t.section = append(t.all, number{}), append(t.section, number{})
	}
	label := slices.IndexFunc(row, func(cell string) bool { return cell != "" })
	if t.rows > 0 && label >= 0 && isTotalsLabel(row[label]) {
		figures := row[label+1:]
		if areSums(figures, t.all[label+1:]) || areSums(figures, t.section[label+1:]) {
			clear(t.section)
			return true
		}
	}
	t.rows++
	for i, cell := range row {
		n, _ := parseNumber(cell)
		for style := range n {
			t.all[i][style] += n[style]
			t.section[i][style] += n[style]
		}
	}
	return false
}

func isTotalsLabel(cell string) bool {
	const labels = "total totals subtotal sub-total sum summe gesamt totale totaal"
	return among(labels, strings.TrimPrefix(strings.ToLower(strings.TrimSuffix(cell, ":")), "grand "))
}

func areSums(cells []string, sums []number) bool {
	near := func(a, b float64) bool { return math.Abs(a-b) <= 1e-9*math.Abs(b) }
	for i, cell := range cells {
		n, ok := parseNumber(cell)
		if cell != "" && (!ok || !near(n[0], sums[i][0]) && !near(n[1], sums[i][1])) {
			return false
		}
	}
	return !blank(cells)
}

var (
	withDecimalPoint = strings.NewReplacer(",", "", " ", "", "'", "", "\u00a0", "")
	withDecimalComma = strings.NewReplacer(",", ".", ".", "", " ", "", "'", "", "\u00a0", "")
)

// parseNumber reads a number as a spreadsheet shows it, with a currency or grouped digits.
func parseNumber(cell string) (n number, ok bool) {
	cell = strings.Trim(cell, "$€£¥% ")
	if cell == "" || !strings.Contains("0123456789+-.", cell[:1]) || !unicode.IsDigit(rune(cell[len(cell)-1])) {
		return n, false
	}
	for style, replacer := range []*strings.Replacer{withDecimalPoint, withDecimalComma} {
		value, err := strconv.ParseFloat(replacer.Replace(cell), 64)
		if err == nil {
			n[style], ok = value, true
		}
	}
	return n, ok
}

func isNumber(cell string) bool {
	_, ok := parseNumber(cell)
	return ok
}

// IsUnits reports whether the row under a header has only dashes and units, such as kg
// or (m/s), with numbers below them. Markdown's rule of dashes counts too.
// It asks for the row below only if it needs it, since that may be slow to come.
func IsUnits(row []string, below func() []string) bool {
	const units = "% $ € £ ¥ usd eur gbp mg g kg t lb mm cm m km in ft ml l ns µs us ms s sec min h days " +
		"bytes kb mb gb tb kib mib gib tib hz mhz ghz w kw kwh v °c °f pcs m/s km/h"
	var columns []int // those that are not empty
	rule := false
	for i, cell := range row {
		bracketed := len(cell) > 1 && among("() []", cell[:1]+cell[len(cell)-1:])
		dashes := strings.Trim(cell, "-–—:") == ""
		if !dashes && !bracketed && !among(units, strings.ToLower(cell)) {
			return false
		}
		if cell != "" {
			columns = append(columns, i)
		}
		rule = rule || dashes && strings.Contains(cell, "---")
	}
	if len(row) < 2 || rule {
		return len(row) > 1
	}
	values := below()
	return slices.ContainsFunc(columns, func(i int) bool { return i < len(values) && isNumber(values[i]) })
}

// Evidence is what a table's first two rows say about whether it has a header.
type Evidence int

// Text above text shows nothing either way.
const (
	NoEvidence Evidence = iota
	LikeHeader          // some column has a word above a value, such as a number
	LikeData            // none has, and the first row holds a value
)

// dataShape matches what a heading is not: a date, a time, an address, a URL, a path or a file's name.
var dataShape = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\d+[-/:.]\d|://|^[.~]*/\S|^\S+@\S+\.|^\S+\.[[:alpha:]][[:alnum:]]{0,3}$`)
})

// WeighHeader compares a table's first row with the one below it, which may be nil.
func WeighHeader(first, below []string) Evidence {
	isValue := func(cell string) bool { return isNumber(cell) || dataShape().MatchString(cell) }
	evidence := NoEvidence
	for i, cell := range first {
		switch {
		case isValue(cell) && (i >= len(below) || isValue(below[i])):
			evidence = LikeData
		case cell != "" && i < len(below) && isValue(below[i]):
			return LikeHeader
		}
	}
	return evidence
}

func among(words, word string) bool {
	return !strings.Contains(word, " ") && strings.Contains(" "+words+" ", " "+word+" ")
}
