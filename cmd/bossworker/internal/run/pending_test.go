package run

import (
	"testing"
	"testing/synctest"
)

func TestWideInputIsReadOnlySoFarAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const atOnce = 2
		p := newPending(atOnce)
		read := 0
		go func() {
			for i := range atOnce + 2 {
				p.add(i, Batch{bytes: maxAhead})
				read++
			}
		}()
		synctest.Wait()
		if read != atOnce+1 {
			t.Errorf("%d inputs were read before a result had made room, want %d", read, atOnce+1)
		}
		p.remove(0)
	})
}
