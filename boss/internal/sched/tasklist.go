package sched

import (
	"fmt"
	"slices"
	"strings"

	pb "github.com/bossworker/bossworker/proto"
)

// A TaskList is the sorted names of the tasks that a worker has. It is never
// changed, so any goroutine may read it.
type TaskList []string

// Has reports whether a task is in the list.
func (l TaskList) Has(task string) bool {
	_, found := slices.BinarySearch(l, task)
	return found
}

// Missing explains that the task of one of the steps is not in the list, if so.
// A nil list is that of a boss that has had no worker, and so cannot tell.
func (l TaskList) Missing(steps []*pb.Step) string {
	for _, step := range steps {
		if l != nil && !l.Has(step.Task) {
			return fmt.Sprintf("the workers have no task %q, only: %s", step.Task, strings.Join(l, ", "))
		}
	}
	return ""
}

// Tasks returns the tasks of the latest worker to enter service.
func (s *Scheduler) Tasks() TaskList { return s.tasks }
