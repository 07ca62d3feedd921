package command

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Limits are the settings that a process inherits to restrain its use of the
// machine. A job never gets a higher priority, more CPUs or a higher hard limit
// than its worker has.
type Limits struct {
	Nice int
	// IOPriority is as ionice sets it, or 0.
	IOPriority int
	// CPUs is a bit for each CPU that may be used, or empty.
	CPUs []uint64
	// Soft has the soft limits of ulimit, by resource.
	Soft map[int]uint64
}

// resources are those that people limit by hand. The others often differ between
// a login and a service for no reason that concerns a job.
var resources = []int{
	unix.RLIMIT_AS, unix.RLIMIT_CORE, unix.RLIMIT_CPU, unix.RLIMIT_DATA, unix.RLIMIT_FSIZE, unix.RLIMIT_NOFILE, unix.RLIMIT_STACK,
}

// ownLimits returns what a child of this process inherits. It must not be changed.
var ownLimits = sync.OnceValue(func() *Limits {
	own := &Limits{Soft: map[int]uint64{}}
	own.readScheduling()
	for resource, limit := range ownRlimits() {
		own.Soft[resource] = limit.Cur
	}
	return own
})

var ownRlimits = sync.OnceValue(func() map[int]unix.Rlimit {
	limits := map[int]unix.Rlimit{}
	for _, resource := range resources {
		if limit, ok := inheritedRlimit(resource); ok {
			limits[resource] = limit
		}
	}
	return limits
})

// granted returns as much of l as a child of this process can have, or nil if a
// child has just that anyway.
func (l *Limits) granted() *Limits {
	if l == nil {
		return nil
	}
	own := ownLimits()
	granted := &Limits{
		Nice:       max(l.Nice, own.Nice),
		IOPriority: cmp.Or(l.IOPriority, own.IOPriority),
		CPUs:       sharedCPUs(l.CPUs, own.CPUs),
		Soft:       maps.Clone(own.Soft),
	}
	for resource, limit := range ownRlimits() {
		if soft, given := l.Soft[resource]; given {
			granted.Soft[resource] = min(soft, limit.Max)
		}
	}
	if reflect.DeepEqual(granted, own) {
		return nil
	}
	return granted
}

// sharedCPUs returns the CPUs that are in both sets, or own if there are none.
func sharedCPUs(wanted, own []uint64) []uint64 {
	shared := make([]uint64, len(own))
	for i := range min(len(wanted), len(own)) {
		shared[i] = wanted[i] & own[i]
	}
	if !slices.ContainsFunc(shared, func(word uint64) bool { return word != 0 }) {
		return own
	}
	return shared
}

// Go runs no code of ours between fork and exec, and a worker could not take back
// a niceness that it gave itself. So a job whose limits differ starts as this
// program under the name launcherName, which sets them and becomes the command.
const launcherName = "bossworker-launcher"

// launch returns the path and arguments of a launcher for a program.
func (l *Limits) launch(path string, argv []string) (string, []string) {
	encoded, _ := json.Marshal(l) // numbers always encode
	return executable(), append([]string{launcherName, string(encoded), path}, argv...)
}

func init() {
	if len(os.Args) < 4 || os.Args[0] != launcherName {
		return
	}
	path, argv := os.Args[2], os.Args[3:]
	err := execWithLimits(os.Args[1], path, argv)
	fmt.Fprintf(os.Stderr, "bossworker: cannot run %s: %v\n", argv[0], err)
	if errors.Is(err, fs.ErrNotExist) {
		os.Exit(127)
	}
	os.Exit(126)
}

// execWithLimits returns only if it fails.
func execWithLimits(encoded, path string, argv []string) error {
	var limits Limits
	if err := json.Unmarshal([]byte(encoded), &limits); err != nil {
		return err
	}
	runtime.LockOSThread() // on Linux, scheduling is set for each thread
	if err := unix.Setpriority(unix.PRIO_PROCESS, 0, limits.Nice); err != nil {
		return fmt.Errorf("setting its niceness: %w", err)
	}
	if err := limits.applyScheduling(); err != nil {
		return err
	}
	env := os.Environ()
	for resource, own := range ownRlimits() {
		limit := syscall.Rlimit{Cur: limits.Soft[resource], Max: own.Max}
		if err := syscall.Setrlimit(resource, &limit); err != nil {
			return fmt.Errorf("setting its limits: %w", err)
		}
	}
	err := syscall.Exec(path, argv, env)
	if errors.Is(err, syscall.ENOEXEC) {
		return syscall.Exec("/bin/sh", asScript(path, argv), env)
	}
	return err
}
