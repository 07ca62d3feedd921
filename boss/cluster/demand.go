package cluster

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bossworker/bossworker/boss/internal/queue"
	pb "github.com/bossworker/bossworker/proto"
)

// demand is what the boss wants. The scheduler takes its lock, so whoever has that
// waits for nothing.
type demand struct {
	abilities atomic.Pointer[pb.Abilities] // nil suffices for all

	mu sync.Mutex
	// changed is signalled when there may be more to claim than before.
	changed sync.Cond
	wanted  queue.Demand
	// These are the tasks that are wanted now, and all that the boss has, by their tokens.
	wantedTasks, knownTasks map[string]bool
}

func newDemand() *demand {
	d := new(demand)
	d.changed.L = &d.mu
	return d
}

func (d *demand) set(wanted queue.Demand) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if wanted.Abilities != nil && wanted.Abilities != d.abilities.Load() {
		d.abilities.Store(wanted.Abilities)
		d.knownTasks = tokensOf(wanted.Abilities.Tasks)
	}
	// A busy boss goes back and forth between no tasks and the same ones.
	if len(wanted.Tasks) == 0 {
		wanted = queue.Demand{Tasks: d.wanted.Tasks}
	} else if !slices.Equal(wanted.Tasks, d.wanted.Tasks) {
		d.wantedTasks = tokensOf(wanted.Tasks)
	}
	d.wanted = wanted
	d.changed.Broadcast()
}

func tokensOf(tasks []string) map[string]bool {
	tokens := map[string]bool{}
	for _, task := range tasks {
		tokens[taskToken(task)] = true
	}
	return tokens
}

// wants reports whether the boss could start the jobs of a route, and see them through.
// The caller has mu.
func (d *demand) wants(r route) bool {
	lacks := func(task string) bool { return d.knownTasks != nil && !d.knownTasks[task] }
	return d.wantedTasks[r.tasks[0]] && !slices.ContainsFunc(r.tasks[1:], lacks)
}

// update calls fn under the lock, and wakes those who wait for a change.
func (d *demand) update(fn func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	fn()
	d.changed.Broadcast()
}

func (d *demand) wake() { d.update(func() {}) }
