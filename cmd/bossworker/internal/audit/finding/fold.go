package finding

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Fold writes a set of host names briefly, as in "db1 web[001-480,502]".
func Fold(names []string) string {
	// Names of one shape differ only in their numbers.
	byShape := map[string][][]string{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		parts := splitNumbers(name)
		var shape strings.Builder
		for i := 0; i < len(parts); i += 2 {
			shape.WriteString(parts[i] + "\x00")
		}
		byShape[shape.String()] = append(byShape[shape.String()], parts)
	}
	var words []string
	for _, shape := range slices.Sorted(maps.Keys(byShape)) {
		alike := byShape[shape]
		best := []string{alike[0][0]} // if there is no number, there is one name
		for at := 1; at < len(alike[0]); at += 2 {
			if folded := foldAt(alike, at); at == 1 || len(folded) <= len(best) {
				best = folded
			}
		}
		words = append(words, best...)
	}
	return strings.Join(words, " ")
}

// splitNumbers returns text and numbers by turns, beginning and ending with text, which may be empty.
func splitNumbers(name string) []string {
	var parts []string
	start := 0
	for i, c := range []byte(name) {
		digit, inNumber := '0' <= c && c <= '9', len(parts)%2 == 1
		if digit != inNumber {
			parts, start = append(parts, name[start:i]), i
		}
	}
	parts = append(parts, name[start:])
	if len(parts)%2 == 0 {
		parts = append(parts, "")
	}
	return parts
}

// foldAt joins the names that differ only in the number at the given index.
func foldAt(names [][]string, at int) (words []string) {
	numbers := map[[2]string][]string{}
	for _, parts := range names {
		around := [2]string{strings.Join(parts[:at], ""), strings.Join(parts[at+1:], "")}
		numbers[around] = append(numbers[around], parts[at])
	}
	for around, numbers := range numbers {
		middle := numbers[0]
		if len(numbers) > 1 {
			middle = "[" + ranges(numbers) + "]"
		}
		words = append(words, around[0]+middle+around[1])
	}
	slices.Sort(words)
	return words
}

// ranges joins consecutive numbers. Each number of a range is as wide as its first, or wider.
func ranges(numbers []string) string {
	slices.SortFunc(numbers, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	var spans []string
	for i := 0; i < len(numbers); i++ {
		span := numbers[i]
		first, err := strconv.ParseInt(span, 10, 62)
		length := 1
		for err == nil && i+1 < len(numbers) && numbers[i+1] == fmt.Sprintf("%0*d", len(span), first+int64(length)) {
			i, length = i+1, length+1
		}
		if length > 1 {
			span += "-" + numbers[i]
		}
		spans = append(spans, span)
	}
	return strings.Join(spans, ",")
}
