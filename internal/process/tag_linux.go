package process

import "golang.org/x/sys/unix"

// The kernel has ignored these two since 2.4.
const (
	workerTagLimit = unix.RLIMIT_LOCKS
	jobTagLimit    = unix.RLIMIT_RSS
)

// setSoftLimit has no effect where the hard limit is lower. Processes are then
// known by their marks alone.
func setSoftLimit(resource int, value uint64) (restore func()) {
	var before unix.Rlimit
	_ = unix.Getrlimit(resource, &before)
	_ = unix.Setrlimit(resource, &unix.Rlimit{Cur: value, Max: before.Max})
	return func() { _ = unix.Setrlimit(resource, &before) }
}

// setWorkerTag tags the next process that the boss starts.
func setWorkerTag(pool, worker Mark) { setSoftLimit(workerTagLimit, workerTag(pool, worker)) }

func setJobTag(job Mark) (restore func()) { return setSoftLimit(jobTagLimit, tagged|job.hash()) }

// readTag returns a process's tag, which is zero if we may not read it.
func readTag(pid int) tag {
	var worker, job unix.Rlimit
	_ = unix.Prlimit(pid, workerTagLimit, nil, &worker)
	_ = unix.Prlimit(pid, jobTagLimit, nil, &job)
	return tag{worker: worker.Cur, job: job.Cur}
}
