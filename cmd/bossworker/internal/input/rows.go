package input

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
)

// The lists that must be held in memory to be combined may have this much in all.
const (
	maxHeldRows  = 5_000_000
	maxHeldBytes = 256 << 20
)

var errTooLong = fmt.Errorf("a list that is used more than once is kept in memory, and these have over %d million inputs or %d MiB; put the longest first",
	maxHeldRows/1_000_000, maxHeldBytes>>20)

// A Row is one input, with a value for each list or column.
type Row struct {
	Values []string
	// Doubt, if not empty, says why the row may be no input at all, or not the one that
	// was meant. Its job is to fail without running, so that nothing is guessed or dropped.
	Doubt string
}

// Rows are read lazily. An error is the last thing yielded.
type Rows = iter.Seq2[Row, error]

func (r Row) join(other Row) Row {
	return Row{Values: slices.Concat(r.Values, other.Values), Doubt: cmp.Or(r.Doubt, other.Doubt)}
}

// heldSize counts the rows that are kept in memory.
type heldSize struct{ rows, bytes int }

// add reports whether there is room for one more row.
func (h *heldSize) add(row Row) bool {
	h.rows++
	for _, value := range row.Values {
		h.bytes += len(value)
	}
	return h.rows <= maxHeldRows && h.bytes <= maxHeldBytes
}

// Product yields every combination of one row from each list, the last list
// changing fastest. Only the first is read lazily.
func Product(lists ...Rows) Rows {
	if len(lists) == 1 {
		return lists[0]
	}
	return func(yield func(Row, error) bool) {
		rest := make([][]Row, len(lists)-1)
		var held heldSize
		for i, list := range lists[1:] {
			for row, err := range list {
				if !held.add(row) {
					err = errTooLong
				}
				if err != nil {
					yield(Row{}, err)
					return
				}
				rest[i] = append(rest[i], row)
			}
			if rest[i] == nil {
				return // there is no combination, however long the first list
			}
		}
		for row, err := range lists[0] {
			if err != nil {
				yield(Row{}, err)
				return
			}
			if !combine(row, rest, yield) {
				return
			}
		}
	}
}

func combine(row Row, rest [][]Row, yield func(Row, error) bool) bool {
	if len(rest) == 0 {
		return yield(row, nil)
	}
	for _, next := range rest[0] {
		if !combine(row.join(next), rest[1:], yield) {
			return false
		}
	}
	return true
}

// Zip joins the first rows of all lists, then the second ones, and so on. It ends with
// the shortest list, and calls uneven if another had more.
func Zip(lists []Rows, uneven func()) Rows {
	if len(lists) == 1 {
		return lists[0]
	}
	return func(yield func(Row, error) bool) {
		var cursors []func() (Row, error, bool)
		for _, list := range lists {
			next, stop := iter.Pull2(list)
			defer stop()
			cursors = append(cursors, next)
		}
		for {
			var joined Row
			present := 0
			for _, next := range cursors {
				row, err, ok := next()
				if err != nil {
					yield(Row{}, err)
					return
				}
				if ok {
					joined = joined.join(row)
					present++
				}
			}
			if present > 0 && present < len(lists) {
				uneven()
			}
			if present < len(lists) || !yield(joined, nil) {
				return
			}
		}
	}
}

// ZipLongest is Zip that ends with the longest list. The others start again when they end.
func ZipLongest(lists []Rows) Rows {
	return func(yield func(Row, error) bool) {
		unfinished := len(lists)
		repeating := make([]Rows, len(lists))
		for i, list := range lists {
			repeating[i] = repeat(list, &unfinished)
		}
		for row, err := range Zip(repeating, func() {}) {
			if unfinished == 0 || !yield(row, err) {
				return
			}
		}
	}
}

// repeat yields a list over and over. It decrements unfinished when the list first ends.
// Of a list that is too long to keep, the repeats are empty and doubtful.
func repeat(list Rows, unfinished *int) Rows {
	return func(yield func(Row, error) bool) {
		var rows []Row
		var held heldSize
		for row, err := range list {
			if held.add(row) {
				rows = append(rows, row)
			} else {
				rows = []Row{{Values: make([]string, len(row.Values)), Doubt: "this list is too long to be repeated"}}
			}
			if !yield(row, err) {
				return
			}
		}
		*unfinished--
		for i := 0; len(rows) > 0; i++ {
			if !yield(rows[i%len(rows)], nil) {
				return
			}
		}
	}
}
