package store_test

import (
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // these tests are written in its words
	"github.com/bossworker/bossworker/test/testproc"
)

func TestWhileNoWriteSucceedsNothingIsAcceptedStartedOrLost(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 1)
	pool := h.serve()
	ids := Enqueue(t, pool, Act, s.Gated("running"), s.Job("queued"))
	s.AwaitStarts(1)
	limit := func(bytes uint64) {
		Must(t, unix.Prlimit(Status(t, pool).PID, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: unix.RLIM_INFINITY}, nil))
	}
	limit(0)
	for _, private := range []bool{false, true} {
		_, err := Act.Enqueue(t.Context(), pool, client.Filing{Private: private}, s.Job("refused"))
		Refused(t, err, "the submission was refused")
	}
	s.Open()
	testproc.Until(t, "the trouble to show", func() bool { return Status(t, pool).Trouble != "" })
	Equal(t, "starts meanwhile", s.Starts(), "[running]")
	limit(unix.RLIM_INFINITY)
	Equal(t, "outcomes", Outcomes(t, pool), "ok/1 ok/1")
	Equal(t, "the next id", Enqueue(t, pool, Double, 1)[0]-ids[1], "1")
}

func TestFullDiskRefusesNewJobsAndFinishesTheOthers(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 1)
	if err := syscall.Mount("tmpfs", h.Dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Skipf("a small disk cannot be mounted: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(h.Dir, syscall.MNT_DETACH) })
	pool := h.serve()
	accepted := len(Enqueue(t, pool, Act, s.Gated("first")))
	for {
		if _, err := Act.Enqueue(t.Context(), pool, client.Filing{}, Script{Fault: strings.Repeat("x", 50_000)}); err != nil {
			Refused(t, err, "is full")
			break
		}
		accepted++
	}
	s.Open()
	if got := Outcomes(t, pool) + " "; got != strings.Repeat("ok/1 ", accepted) || accepted < 20 {
		t.Errorf("%d jobs were accepted, and they ended %s", accepted, got)
	}
}
