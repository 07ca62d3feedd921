package store

import (
	"fmt"
	"math"
	"syscall"
)

const (
	// The reserve is this much, or an eighth of a small disk.
	largestReserve = 64 << 20
	// The least that a job's result is taken to need.
	smallestResult = 32
	// What a commit may write besides its own records: their neighbours, and the journal.
	overhead = 1 << 20
)

// A space divides up the last of the disk, so that a full one loses no result, and
// recovers when results expire or are removed. As the room shrinks through the reserve:
//
//	below 8/8 of it   new jobs are refused
//	below 6/8         no job starts
//	below 3/8         the output of running jobs is dropped
//	below 2/8         results wait in the boss; the rest is for deleting, which writes too
//
// A job starts only if there is also room for twice what recent jobs have stored. If that
// estimate rises, the leased jobs that have not started are recalled. Half the reserve is
// allocated to the file in advance, so that no other program can take it.
// A space belongs to the writer.
type space struct {
	file *file
	// room is what can still be written: on the disk, and within the file.
	room, reserve, disk int64
	// onDisk is the part of room that other files can use.
	onDisk int64
	// allocated is how far the file has blocks on the disk.
	allocated int64
	// size is how far the file's pages reached at the last measurement.
	size int64
	// scattered is set when the file has grown although it had free pages. Those are then
	// too scattered to count as room, until a deletion frees more.
	scattered bool

	// perJob is what a job has stored lately. It rises at once, and falls slowly.
	perJob int64
	// stored is the bytes recorded since the last result.
	stored int64
	// refused is set while results wait for room.
	refused bool
}

// measure brings the numbers up to date, and tops up the file's allocation.
func (s *space) measure() {
	var disk syscall.Statfs_t
	if syscall.Statfs(s.file.dir, &disk) != nil || disk.Blocks == 0 {
		// The file system does not say, so only a failed write will tell.
		s.room, s.onDisk, s.disk = math.MaxInt64/2, math.MaxInt64/2, math.MaxInt64/2
		return
	}
	block := uint64(disk.Bsize)
	s.disk, s.onDisk = int64(disk.Blocks*block), int64(disk.Bavail*block)
	s.reserve = min(largestReserve, s.disk/8)
	size, free := s.file.usage()
	s.allocated = max(s.allocated, size)
	s.scattered = s.scattered || size > s.size
	s.size = size
	s.room = s.onDisk + s.allocated - size
	if !s.scattered {
		s.room += free
	}

	// Going a little further than needed saves a call at most commits.
	extra := min(size+s.reserve*5/8-s.allocated, s.onDisk)
	if s.allocated < size+s.reserve/2 && extra > 0 && allocate(s.file.handle, s.allocated, extra) {
		s.allocated += extra
		s.onDisk -= extra
	}
}

// reset is for a file that has just been opened, and may have been allocated before.
func (s *space) reset() {
	size, _ := s.file.usage()
	s.allocated, s.size, s.scattered = 0, size, false
	s.measure()
	if wanted := size + s.reserve/2; s.allocated < wanted && allocate(s.file.handle, size, wanted-size) {
		s.allocated = wanted
		s.measure()
	}
}

// noteDeletion lets the free pages count as room again.
func (s *space) noteDeletion() {
	s.size, _ = s.file.usage()
	s.scattered = false
	s.measure()
}

// take uses room, if at least floor bytes are left afterwards.
func (s *space) take(bytes, floor int64) bool {
	if s.room-bytes < floor {
		return false
	}
	s.room -= bytes
	return true
}

// takeForJobs is for a submission, when so many jobs will be unfinished.
func (s *space) takeForJobs(bytes, unfinished int64) error {
	if !s.take(bytes, s.reserve+overhead+unfinished*smallestResult) {
		return fmt.Errorf("%w, for the jobs already accepted", s.full())
	}
	return nil
}

// takeForOutput reports whether some output can be kept.
func (s *space) takeForOutput(bytes int64) bool {
	s.stored += bytes
	return s.take(bytes, s.reserve*3/8)
}

// takeForResults is for the values of some jobs that have ended or been deferred.
func (s *space) takeForResults(bytes, jobs int64) error {
	if jobs == 0 {
		return nil
	}
	s.refused = !s.take(bytes, s.reserve*2/8)
	if s.refused {
		return s.full()
	}
	return nil
}

// noteResults learns what jobs store, from some that have ended and the output before them.
func (s *space) noteResults(bytes, jobs int64) {
	if jobs > 0 {
		s.perJob = max((s.stored+bytes)/jobs, s.perJob*7/8)
		s.stored = 0
	}
}

// neverFits reports whether a value would be too large even for an empty disk.
func (s *space) neverFits(bytes int) bool { return int64(bytes) > s.disk-s.reserve }

// startable returns how many more jobs may be leased, besides so many that are.
func (s *space) startable(leased int64) int64 {
	// Twice allows for pages that are not full, and for jobs that store more than the last.
	// The limit keeps one huge result from stopping all later jobs for good.
	perJob := max(min(2*s.perJob, s.disk/4, largestReserve), smallestResult)
	return (s.room-s.reserve*6/8)/perJob - leased
}

// overcommitted reports whether so many leased jobs no longer fit, even without the margin
// that startable allows. They may have been leased before any job had stored much.
func (s *space) overcommitted(leased int64) bool { return leased > 2*max(s.startable(0), 0) }

func (s *space) full() error {
	return fmt.Errorf("the disk that holds %s is full: %d KiB are left", s.file.dir, s.room>>10)
}

// worthCompacting reports whether most of the file is free, the rest is at most so
// many bytes, and the disk has room for a copy of that.
func (s *space) worthCompacting(most int64) bool {
	const leastGain = 1 << 20
	size, free := s.file.usage()
	used := size - free
	return free > max(used, leastGain) && used <= most && s.onDisk > used+leastGain
}

// scarce reports whether jobs are refused or held back for lack of room.
func (s *space) scarce() bool { return s.room < s.reserve+overhead || s.startable(0) <= 0 || s.refused }
