package client

import (
	"slices"
	"sort"
)

// A span is the positions from one up to, and not including, another.
type span struct{ from, to int }

// spans is a set of positions, as sorted spans that do not touch.
type spans []span

// push adds positions that are higher than all in the set.
func (s *spans) push(from, to int) {
	if n := len(*s); n > 0 && (*s)[n-1].to == from {
		(*s)[n-1].to = to
	} else {
		*s = append(*s, span{from, to})
	}
}

// remove takes positions out, unless some of them are not in the set.
func (s *spans) remove(from, to int) bool {
	all := *s
	i := sort.Search(len(all), func(i int) bool { return all[i].to > from })
	if i == len(all) || from < all[i].from || to > all[i].to || from >= to {
		return false
	}
	switch left, right := all[i].from < from, to < all[i].to; {
	case left && right:
		*s = slices.Insert(all, i+1, span{to, all[i].to})
		(*s)[i].to = from
	case left:
		all[i].to = from
	case right:
		all[i].from = to
	case i < len(all)/2:
		copy(all[1:], all[:i])
		*s = all[1:]
	default:
		*s = slices.Delete(all, i, i+1)
	}
	return true
}
