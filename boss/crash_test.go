package boss

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/internal/clock"
)

func TestRelayKeepsTheCauseHoweverTheTextIsCut(t *testing.T) {
	const (
		cause = "fatal error: fault\n\ngoroutine 34 gp=0x1 [running]:\nmain.check()"
		dump  = "\n\ngoroutine 1 gp=0x2 [chan receive]:\nmain.main()\n"
	)
	progress := strings.Repeat("working\n", 3000)
	for _, size := range []int{1, 7, 4096, 16 << 10} {
		var claimed time.Duration
		r := &relay{out: io.Discard, opening: -1, lastClaim: func() time.Duration { return claimed }}
		var passed []byte
		write := func(text string) {
			for piece := range slices.Chunk([]byte(text), size) {
				passed = append(passed, r.keep(piece)...)
			}
		}
		write("panic: said by a job that went on\n" + progress)
		claimed = clock.Now()
		write(progress + cause + strings.Repeat(dump, 1000))
		if want := "panic: said by a job that went on\n" + progress + progress + cause; !bytes.HasPrefix(passed, []byte(want)) || len(passed) > len(want)+60 {
			t.Errorf("in pieces of %d, what was passed on ends %q", size, passed[len(passed)-200:])
		}
		if !strings.HasSuffix(string(r.recent), "working\n"+cause) || findOpening(r.recent) != len(r.recent)-len(cause) {
			t.Errorf("in pieces of %d, the report is %q", size, r.recent)
		}
	}
}
