package span

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestSetAgreesWithAListOfIDs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		var model [24]bool
		draw := func() Span {
			return Span{rapid.Uint64Range(0, 24).Draw(t, "from"), rapid.Uint64Range(0, 24).Draw(t, "to")}
		}
		expect := func(s Span, member bool) (want Set) {
			for id := s.From; id < s.To; id++ {
				switch n := len(want); {
				case model[id] != member:
				case n > 0 && want[n-1].To == id:
					want[n-1].To++
				default:
					want = append(want, Span{id, id + 1})
				}
			}
			return want
		}
		for range 20 {
			s, add := draw(), rapid.Bool().Draw(t, "add")
			if add {
				set.Add(s)
			} else {
				set.Remove(s)
			}
			for id := s.From; id < s.To; id++ {
				model[id] = add
			}
			if s = draw(); !slices.Equal(set, expect(Span{0, 24}, true)) ||
				!slices.Equal(set.Within(s), expect(s, true)) || !slices.Equal(set.Gaps(s), expect(s, false)) {
				t.Fatalf("%v, or its part in %v, differs from %v", set, s, model)
			}
		}
	})
}
