package joblog

import (
	"maps"
	"slices"
)

// savedOutput tracks the directories in which jobs have saved their output, so that
// no success counts once its output has been overwritten.
type savedOutput struct {
	// owners has, for the key of a directory's path, the keys of the success whose output is there.
	owners map[Key][]Key
	// intact counts the successes whose output has not been overwritten, voided or not.
	intact counts
}

// overwrite notes that a job, of any work and with any status, has written to dir.
func (s *savedOutput) overwrite(dir string) {
	if dir == "" {
		return
	}
	dirKey := KeyOf([]string{dir})
	for _, key := range s.owners[dirKey] {
		s.intact.take(key)
	}
	delete(s.owners, dirKey)
}

// add notes a job's successes. dir is empty if it saved no output.
func (s *savedOutput) add(dir string, done []Key) {
	for _, key := range done {
		s.intact[key]++
	}
	if dir != "" && len(done) > 0 {
		s.owners[KeyOf([]string{dir})] = done
	}
}

// dropOverwritten removes from done the successes whose output is gone. From then on,
// intact counts only successes that are valid.
func (s *savedOutput) dropOverwritten(done counts) {
	for key, n := range done {
		for range n - s.intact[key] {
			done.take(key)
		}
	}
	s.intact = nil
	if len(s.owners) > 0 {
		s.intact = maps.Clone(done)
	}
}

// Protects reports whether this run is resumed, and dir holds the output of an earlier
// success that still counts. dir is written as in Entry.Results.
func (l *Log) Protects(dir string) bool {
	if l == nil || !l.header.Resume {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	owners := l.saved.owners[KeyOf([]string{dir})]
	return slices.ContainsFunc(owners, func(key Key) bool { return l.saved.intact[key] > 0 })
}
