package command

import (
	"bytes"
	"crypto/sha256"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/bossworker/bossworker/client"
)

// Stored is the part of a Job that a daemon keeps and shows. The daemon completes it
// with an Environment when the job starts.
type Stored struct {
	Argv      []string
	Dir       string
	Umask     *int
	Grace     time.Duration
	MaxMemory int64
	Origin    Origin

	Key   string       `msgpack:"-"`
	Needs client.Needs `msgpack:"-"`
}

// StoredTask is Task, for enqueuing with an Environment as the filing's secret.
var StoredTask = client.Remote[Stored, Exit](TaskName)

// An Origin says how a job was submitted, so that it can be listed, and can run
// again after its environment has been erased.
type Origin struct {
	// Line is the command as the user would type it, if that is not Argv.
	Line string
	// Name is the job's name in a graph.
	Name string
	// Passed are the names that --env gave.
	Passed []string
	// Digests has, for each variable that the command names, a digest of its value.
	Digests map[string][]byte
}

// setByTheShell are the variables whose inherited values do not reach a command.
var setByTheShell = []string{"PWD", "OLDPWD", "SHLVL", "_"}

// Digests returns Origin.Digests for the variables of those names.
func Digests(names ...[]string) map[string][]byte {
	digests := map[string][]byte{}
	for _, name := range slices.Concat(names...) {
		if !slices.Contains(setByTheShell, name) {
			digests[name] = digest(name)
		}
	}
	return digests
}

// digest is long enough to notice a change, and too short to identify a secret.
func digest(name string) []byte {
	value, set := os.LookupEnv(name)
	if !set {
		return nil
	}
	sum := sha256.Sum256([]byte(name + "=" + value))
	return sum[:4]
}

// lostVariable returns a variable that the command names, and that was set at the
// submission but is not set for the job; or "". That happens only in a cluster.
func (j *Job) lostVariable() string {
	if j.Origin == nil || len(j.Env) > 0 {
		return ""
	}
	for _, name := range slices.Sorted(maps.Keys(j.Origin.Digests)) {
		_, setHere := os.LookupEnv(name)
		if len(j.Origin.Digests[name]) > 0 && !setHere && !slices.Contains(j.Origin.Passed, name) {
			return name
		}
	}
	return ""
}

// Changed returns a variable that the command names, and that has another value in
// this process than it had at the submission; or "". In a cluster only the variables
// that are passed on count.
func (o *Origin) Changed(inCluster bool) string {
	for _, name := range slices.Sorted(maps.Keys(o.Digests)) {
		if inCluster && !slices.Contains(o.Passed, name) {
			continue
		}
		if !bytes.Equal(o.Digests[name], digest(name)) {
			return name
		}
	}
	return ""
}
