package cluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
)

// A full stream would refuse heartbeats, and every boss would lose its lease. So each
// kind of write stops earlier, at these percentages of the queue's size.
const (
	submitLevel = 75
	// Output is dropped, or waits if a connected client reads it.
	outputLevel = 85
	// A job starts only if its result is expected to fit below this.
	startLevel = 92
	// A result that is larger than expected waits in its boss. The rest of the room is
	// for heartbeats and cancels.
	resultLevel = 97
)

// What a result is expected to take before any has been seen, and at least.
const (
	firstResultSize = 16 << 10
	minResultSize   = 64
)

// space is what a boss knows of the room in the stream. Its own writes count at once,
// and other bosses' when it next looks. Its lock is held for no I/O.
type space struct {
	conn *connection
	// stale is notified when this boss has written much since it looked.
	stale signal

	mu          sync.Mutex
	limit, used int64 // as of the latest look
	// written is all that this boss has written, and writtenThen what it was at that look.
	written, writtenThen int64
	reserved             int64 // for writes in progress
	// objects is the size of what format 1 left in the object store.
	objects int64
	bosses  int64
	// resultSizes is the bytes per job lately, by the token of the first task.
	resultSizes map[string]int64
	holdingBack bool // the latest job that was wanted had no room
}

// look lists the subjects under a filter, and takes note of the stream's size.
func (s *space) look(ctx context.Context, filter string) ([]string, error) {
	s.mu.Lock()
	written := s.written
	s.mu.Unlock()
	listing, err := s.conn.jobs.List(ctx, filter)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && written >= s.writtenThen {
		s.limit, s.used, s.writtenThen = listing.MaxBytes, listing.Bytes, written
	}
	return listing.Subjects, err
}

// setOthers takes note of how many bosses share the room, and of the object store's size.
func (s *space) setOthers(bosses int, objects int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bosses, s.objects = int64(bosses), objects
}

func (s *space) wrote(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.written += int64(bytes)
	if s.limit > 0 && s.written-s.writtenThen > s.limit/128 {
		s.stale.notify()
	}
}

// below returns the room below a level. The caller has mu.
func (s *space) below(level int64) int64 {
	if s.limit <= 0 { // an operator has lifted it
		return 1 << 60
	}
	room := s.limit/100*level - s.used - (s.written - s.writtenThen) - s.reserved
	if level == submitLevel {
		// At any other level, inputs there could keep their own jobs from running.
		room -= s.objects
	}
	return room
}

func (s *space) fits(bytes int, level int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return int64(bytes) <= s.below(level)
}

// reserve sets room aside below a level until release is called, or fails with stream.ErrFull.
func (s *space) reserve(ctx context.Context, bytes int, level int64) (release func(), err error) {
	if !s.fits(bytes, submitLevel) { // then what others have written or freed matters
		if _, err := s.look(ctx, ""); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if int64(bytes) > s.below(level) {
		return nil, s.errFull(bytes)
	}
	s.reserved += int64(bytes)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.reserved -= int64(bytes)
	}, nil
}

// errFull explains why some bytes do not fit. The caller has mu.
func (s *space) errFull(bytes int) error {
	state := "is full"
	if bytes >= 1<<20 {
		state = fmt.Sprintf("is too full for %d MiB more", bytes>>20)
	}
	return fullError(fmt.Sprintf("the queue %q %s, with %d of its %d MiB used: remove finished jobs, wait for results to expire, or start a boss with a larger size",
		s.conn.options.Name, state, (s.used+s.objects)>>20, s.limit>>20))
}

// A fullError is a stream.ErrFull in the user's terms.
type fullError string

func (e fullError) Error() string { return string(e) }
func (fullError) Unwrap() error   { return stream.ErrFull }

// check fails with stream.ErrFull if the stream is filled to a level.
func (s *space) check(level int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.below(level)+s.reserved <= 0 { // some of what is reserved is written already
		return s.errFull(0)
	}
	return nil
}

// maxResult returns the size of the largest result that is worth waiting for room for.
func (s *space) maxResult() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.limit <= 0 {
		return 1 << 60
	}
	return int(s.limit / 2)
}

// sawResults learns how large the results of a task are.
func (s *space) sawResults(task string, bytes int, jobs uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resultSizes[task] = max(int64(bytes)/int64(jobs), s.resultSizes[task]*3/4, minResultSize)
}

// startable returns how many more jobs of a task the boss may claim, and the room to
// reserve for each: twice the expected size of its result. That comes out of the boss's
// share, of which so much is reserved already.
func (s *space) startable(task string, reserved int64) (jobs uint64, each int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	room, size := s.below(startLevel), cmp.Or(s.resultSizes[task], firstResultSize)
	jobs = uint64(max(room/max(s.bosses, 1)-reserved, 0) / (2 * size))
	// One at a time may go on while a result fits, since ending jobs may make room.
	if jobs == 0 && reserved < size && room > 0 && s.below(resultLevel) > min(size, s.limit/8) {
		jobs = 1
	}
	s.holdingBack = jobs == 0 && reserved < size
	return jobs, 2 * size
}

// trouble returns why no job starts, if that is for lack of room.
func (s *space) trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if (s.holdingBack && s.below(submitLevel) <= 0) || s.below(startLevel) <= 0 {
		return s.errFull(0)
	}
	return nil
}
