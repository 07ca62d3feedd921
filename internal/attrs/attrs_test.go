package attrs

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestEachJobKeepsItsAttributesThroughAppendAndCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var all *pb.Attributes
		var want []string
		for range rapid.IntRange(1, 8).Draw(t, "jobs") {
			var one *pb.Attributes
			key := rapid.SampledFrom([]string{"", "", "a", "bcd"}).Draw(t, "key")
			memory := rapid.Int64Range(0, 2).Draw(t, "memory")
			if key != "" || memory > 0 {
				one = &pb.Attributes{Keys: []byte(key)}
			}
			if key != "" {
				one.KeySizes = []uint32{uint32(len(key))}
			}
			if memory > 0 {
				one.Memory = []int64{memory}
			}
			all = Append(all, len(want), one, 1)
			want = append(want, fmt.Sprint(key, " ", memory))
		}
		if !Valid(all, len(want)) || (all != nil && Valid(all, len(want)+1)) {
			t.Fatalf("%v should fit exactly %d jobs", all, len(want))
		}
		for i := range want {
			one := Cut(all, i, i+1)
			if got := fmt.Sprint(string(one.GetKeys()), " ", At(one.GetMemory(), 0)); got != want[i] {
				t.Fatalf("job %d has %q, want %q", i, got, want[i])
			}
		}
	})
}
