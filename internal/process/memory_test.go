package process

import (
	"maps"
	"testing"
)

func TestMembersOfAGroup(t *testing.T) {
	got := members(map[int]usage{
		10: {1, 10, 1},  // the leader
		11: {10, 11, 2}, // its child, in a group of its own
		12: {1, 10, 4},  // an orphan of its group
		13: {1, 13, 8},
		14: {15, 14, 16}, 15: {14, 14, 32}, // a loop
	}, 10)
	if !maps.Equal(got, map[int]int64{10: 1, 11: 2, 12: 4}) {
		t.Errorf("got %v", got)
	}
}
