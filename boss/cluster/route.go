package cluster

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/boss/internal/queue"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Each priority of each task needs a consumer, with replicas of its own.
	maxPriority = 100
	// A consumer's name has room for so many tasks. A boss finds out about any
	// further ones when it has read the batch.
	maxRouteTasks = 12
	attachedToken = "attached"
)

// A route says which bosses can take some ready jobs, and in what order. Each route
// has a work queue, whose name is all that a boss needs to decide whether to use it.
type route struct {
	// tasks are hashed, since a subject cannot hold every name. The first is that of
	// the next step, and the others are those of a chain's other steps.
	tasks    []string
	priority int64
	// attached jobs go on while the queue is paused.
	attached bool
}

func taskToken(task string) string {
	sum := sha256.Sum256([]byte(task))
	return fmt.Sprintf("%x", sum[:8])
}

func routeOf(spec *pb.Spec, r *pb.Run) route {
	next := spec.Steps[min(int(queue.FirstStep(r)), len(spec.Steps)-1)]
	tasks := []string{taskToken(next.Task)}
	for _, step := range spec.Steps {
		if step.Task != next.Task && len(tasks) < maxRouteTasks && !slices.Contains(tasks, taskToken(step.Task)) {
			tasks = append(tasks, taskToken(step.Task))
		}
	}
	return route{tasks: tasks, priority: queue.Priority(r, spec.Steps[0].Priority), attached: spec.Owner != 0}
}

// name returns that of the route's work queue: TASK-TASK.PRIORITY.
func (r route) name() string {
	tokens := strings.Join(r.tasks, "-")
	if r.attached {
		tokens += "-" + attachedToken
	}
	return tokens + "." + strconv.FormatInt(r.priority, 10)
}

// parseRoute undoes name. It returns false for a work queue that has no jobs.
func parseRoute(name string) (route, bool) {
	tokens, number, _ := strings.Cut(name, ".")
	priority, err := strconv.ParseInt(number, 10, 64)
	tokens, attached := strings.CutSuffix(tokens, "-"+attachedToken)
	return route{tasks: strings.Split(tokens, "-"), priority: priority, attached: attached}, err == nil
}

func checkPriority(priority int64) error {
	if priority < -maxPriority || priority > maxPriority {
		return fmt.Errorf("in a cluster a priority is from %d to %d, not %d", -maxPriority, maxPriority, priority)
	}
	return nil
}
