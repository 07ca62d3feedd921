package store_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/boss/store"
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
	h.Dir = store.SmallDisk(t, 4)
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

func TestADiskFilledByOutputRecoversAsResultsExpire(t *testing.T) {
	t.Parallel()
	const jobs, size = 60, 500_000
	s, h := NewTracker(t), newFixture(t, 2)
	h.Dir, h.Keep = store.SmallDisk(t, 16), 300*time.Millisecond
	pool := h.serve()
	job := s.Job("loud")
	job.Say, job.Times = strings.Repeat("x", size/50), 50
	// They are one batch, which cannot end until the first of them have made room.
	Enqueue(t, pool, Act, slices.Repeat([]Script{job}, jobs)...)
	gaps := 0
	live := client.Query{Wait: true, Live: true, OnOutput: func(p client.Piece) {
		if len(p.Data) == 0 {
			gaps++
		}
	}}
	for _, record := range Find(t, pool, live) {
		Must(t, record.Err)
	}
	Equal(t, "starts, and gaps in the output", []int{len(s.Starts()), gaps}, "[60 0]")
}
