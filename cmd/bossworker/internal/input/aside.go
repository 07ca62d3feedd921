package input

import (
	"slices"
	"strings"
	"unicode"
)

// A spreadsheet often has rows that are about its data, and not part of it. These
// can only be guessed at, so a caller should ask, and not drop them.

// LooksLikeTotals reports whether a row is a word such as "Total", and otherwise numbers.
func LooksLikeTotals(row []string) bool {
	const labels = "total totals subtotal sub-total sum summe gesamt totale totaal"
	i := slices.IndexFunc(row, func(cell string) bool { return cell != "" })
	if len(row) < 2 || i < 0 {
		return false
	}
	label := strings.TrimPrefix(strings.ToLower(strings.TrimSuffix(row[i], ":")), "grand ")
	return among(labels, label) && !slices.ContainsFunc(row[i+1:], func(cell string) bool { return strings.ContainsFunc(cell, unicode.IsLetter) })
}

// LooksLikeUnits reports whether a row has only dashes and units, such as kg or (m/s).
// It tells something only of the row below the header.
func LooksLikeUnits(row []string) bool {
	const units = "% $ € £ ¥ usd eur gbp mg g kg t lb mm cm m km in ft ml l ns µs us ms s sec min h days " +
		"bytes kb mb gb tb kib mib gib tib hz mhz ghz w kw kwh v °c °f pcs m/s km/h"
	return len(row) > 1 && !slices.ContainsFunc(row, func(cell string) bool {
		bracketed := len(cell) > 1 && among("() []", cell[:1]+cell[len(cell)-1:])
		return strings.Trim(cell, "-–—") != "" && !bracketed && !among(units, strings.ToLower(cell))
	})
}

func among(words, word string) bool {
	return !strings.Contains(word, " ") && strings.Contains(" "+words+" ", " "+word+" ")
}
