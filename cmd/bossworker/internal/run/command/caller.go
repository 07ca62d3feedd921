package command

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// An Environment is the part of a Job that a daemon keeps secret, and erases when
// the job has ended. The jobs of a submission share one. Its fields are Job's.
type Environment struct {
	Env, AddedEnv []string
	Limits        *Limits
}

// CallerEnvironment returns what a program would inherit from this process. To a
// cluster travel only the variables in passed and the niceness, since the rest
// may be secret or describes this machine.
func CallerEnvironment(inCluster bool, passed []string) (Environment, error) {
	var added []string
	for _, name := range passed {
		before, _, assigns := strings.Cut(name, "=")
		if assigns {
			return Environment{}, fmt.Errorf("--env takes a name: set %s in the environment, and give --env %[1]s", text.Line(before))
		}
		value, ok := os.LookupEnv(name)
		if !ok {
			return Environment{}, fmt.Errorf("--env: the variable %q is not set", name)
		}
		added = append(added, name+"="+value)
	}
	if inCluster {
		return Environment{AddedEnv: added, Limits: &Limits{Nice: ownLimits().Nice}}, nil
	}
	env := os.Environ()
	if len(env) == 0 {
		env = []string{"SHLVL=0"} // with none at all, the job would get the daemon's
	}
	return Environment{Env: env, Limits: ownLimits()}, nil
}

// FromHere gives a job that a daemon will run this process's directory and umask.
func (j *Job) FromHere() error {
	dir, err := os.Getwd()
	if err != nil {
		return fmt.Errorf("the job needs the current directory: %w", err)
	}
	j.Dir, j.Umask = dir, new(ownUmask())
	return nil
}

// FromCaller is FromHere, and also puts the CallerEnvironment into the job.
func (j *Job) FromCaller(inCluster bool, passed []string) error {
	env, err := CallerEnvironment(inCluster, passed)
	if err != nil {
		return err
	}
	j.Env, j.AddedEnv, j.Limits = env.Env, env.AddedEnv, env.Limits
	return j.FromHere()
}

// addedEnv leaves out what a retry has passed on for the sake of other jobs.
func (j *Job) addedEnv() []string {
	if j.Origin == nil {
		return j.AddedEnv
	}
	return slices.DeleteFunc(slices.Clone(j.AddedEnv), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return !slices.Contains(j.Origin.Passed, name)
	})
}

// umaskLock is held for writing while the umask, which all threads share, is not
// this process's own.
var umaskLock sync.RWMutex

var ownUmask = sync.OnceValue(func() int {
	umaskLock.Lock()
	defer umaskLock.Unlock()
	mask := syscall.Umask(0o077) // the only way to read it is to set it
	syscall.Umask(mask)
	return mask
})

// useUmask makes sure that a process started before restore is called gets mask,
// or ours if that is nil.
func useUmask(mask *int) (restore func()) {
	if mask == nil || *mask == ownUmask() {
		umaskLock.RLock()
		return umaskLock.RUnlock
	}
	umaskLock.Lock()
	own := syscall.Umask(*mask)
	return func() {
		syscall.Umask(own)
		umaskLock.Unlock()
	}
}
