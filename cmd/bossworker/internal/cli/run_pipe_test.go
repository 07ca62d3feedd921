package cli

import (
	"io"
	"strings"
	"testing"
	"time"
)

func TestABlockStartsAsSoonAsItHasItsRecords(t *testing.T) {
	t.Parallel()
	r := launch(t, "run", "--pipe", "-N2", "tr", "-d", "x")
	r.send("ax\nbx\ncx\n")
	r.expectLine("a")
	r.expectLine("b")
	r.must(r.stdin.Close())
	if rest := r.exit(0); rest != "c\n" {
		t.Errorf("the last block gave %q", rest)
	}
}

func TestEachBlockHasItsOwnTimeout(t *testing.T) {
	t.Parallel()
	patiently(t, 300*time.Millisecond, func(timeout time.Duration) bool {
		// The block that hangs is larger than a pipe, and is never read to its end.
		r := launch(t, "run", "--pipe", "-k", "-N1", "--timeout", timeout.String(), "[ {#} = 2 ] && sleep 300; cat")
		r.send("a\n" + strings.Repeat("x", 3<<20) + "\nb\n")
		r.must(r.stdin.Close())
		out := r.exit(1)
		r.expectStderr("bytes 2 to 3145731")
		return out == "a\nb\n"
	})
}

func TestAStreamPassesInFlatMemory(t *testing.T) {
	t.Parallel()
	blocks, limit := 160, int64(150<<20)
	if underRaceDetector() {
		blocks, limit = 64, 800<<20
	}
	block := strings.Repeat(strings.Repeat("x", 1023)+"\n", 1024)
	r := launch(t, "run", "--pipe", "-k", "-j2", "-N1024", "cat")
	go func() {
		for range blocks {
			_, _ = io.WriteString(r.stdin, block) // a failure shows as missing output
		}
	}()
	r.discard(int64(blocks * len(block)))
	r.expectPeakMemory(limit)
	r.must(r.stdin.Close())
	r.exit(0)
}
