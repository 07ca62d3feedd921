package input

import (
	"fmt"
	"iter"
)

// The lists of a product that are held in memory may have this much in all.
const (
	maxHeldItems = 5_000_000
	maxHeldBytes = 256 << 20
)

// Rows are lists of values, read lazily. An error is the last thing yielded.
type Rows = iter.Seq2[[]string, error]

// Product yields every combination of one item from each list, the last list
// changing fastest. Only the first is read lazily.
func Product(lists ...iter.Seq2[string, error]) Rows {
	return func(yield func([]string, error) bool) {
		rest := make([][]string, len(lists)-1)
		items, size := 0, 0
		for i, list := range lists[1:] {
			for item, err := range list {
				if items, size = items+1, size+len(item); items > maxHeldItems || size > maxHeldBytes {
					err = fmt.Errorf("the lists after the first are read whole, and have over %d million inputs or %d MiB; put the longest first",
						maxHeldItems/1_000_000, maxHeldBytes>>20)
				}
				if err != nil {
					yield(nil, err)
					return
				}
				rest[i] = append(rest[i], item)
			}
			if rest[i] == nil {
				return // there is no combination, however long the first list
			}
		}
		for item, err := range lists[0] {
			if err != nil {
				yield(nil, err)
				return
			}
			if !combine([]string{item}, rest, yield) {
				return
			}
		}
	}
}

func combine(row []string, rest [][]string, yield func([]string, error) bool) bool {
	if len(rest) == 0 {
		return yield(row, nil)
	}
	for _, item := range rest[0] {
		if !combine(append(row[:len(row):len(row)], item), rest[1:], yield) {
			return false
		}
	}
	return true
}

// Items is a list that is already in memory.
func Items(items []string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for _, item := range items {
			if !yield(item, nil) {
				return
			}
		}
	}
}
