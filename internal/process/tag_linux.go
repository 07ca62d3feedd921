package process

import "golang.org/x/sys/unix"

// The kernel has ignored these two since 2.4.
const (
	workerTagLimit = unix.RLIMIT_LOCKS
	jobTagLimit    = unix.RLIMIT_RSS
)

// setSoftLimit has no effect where the hard limit is lower. Processes are then
// known by their marks alone.
func setSoftLimit(pid, resource int, value uint64) (restore func()) {
	var before unix.Rlimit
	_ = unix.Prlimit(pid, resource, nil, &before)
	_ = unix.Prlimit(pid, resource, &unix.Rlimit{Cur: value, Max: before.Max}, nil)
	return func() { _ = unix.Prlimit(pid, resource, &before, nil) }
}

// tagWorker tags a process, or with pid 0 the next one that the boss starts.
func tagWorker(pid int, pool, worker Mark) {
	setSoftLimit(pid, workerTagLimit, workerTag(pool, worker))
}

func setJobTag(job Mark) (restore func()) { return setSoftLimit(0, jobTagLimit, tagged|job.hash()) }

// readTag returns a process's tag, which is zero if we may not read it.
func readTag(pid int) tag {
	var worker, job unix.Rlimit
	_ = unix.Prlimit(pid, workerTagLimit, nil, &worker)
	_ = unix.Prlimit(pid, jobTagLimit, nil, &job)
	return tag{worker: worker.Cur, job: job.Cur}
}
