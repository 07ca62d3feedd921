// Package graph reads the file of `submit --graph`: commands, and which wait for which.
package graph

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// maxSize is the most bytes of a graph, which is also the most that a daemon accepts at once.
const maxSize = 256 << 20

// A Job is one line of a graph.
type Job struct {
	Line int
	Name string // may be empty
	// Either ShellLine or Words is set.
	ShellLine string
	Words     []string
	// After and AfterEnd are the positions of the jobs that this one waits for.
	After, AfterEnd []int
	// Options are the other members, as the flags of the same names take them.
	Options map[string]string

	afterNames, afterEndNames []string
}

// Read returns the jobs of a graph in the order of their lines, and their positions in
// an order in which each comes after those that it waits for. It refuses a name that
// is repeated or unknown, and a cycle.
func Read(lines *input.Lines) (jobs []Job, order []int, err error) {
	jobs, err = readJobs(lines)
	if err == nil {
		order, err = sortJobs(jobs)
	}
	return jobs, order, err
}

func readJobs(lines *input.Lines) ([]Job, error) {
	var jobs []Job
	positions, size := map[string]int{}, 0
	for line, err := range lines.All() {
		if err != nil {
			return nil, err
		}
		size += len(line)
		if size > maxSize {
			return nil, errors.New("a graph may have 256 MiB")
		}
		if strings.TrimSpace(line) == "" {
			continue
		}
		job := Job{Line: lines.Number()}
		if err := job.parse(line); err != nil {
			return nil, fmt.Errorf("line %d: %w", job.Line, err)
		}
		if earlier, taken := positions[job.Name]; taken {
			return nil, fmt.Errorf("line %d: the name %s is that of line %d too", job.Line, quote(job.Name), jobs[earlier].Line)
		}
		if job.Name != "" {
			positions[job.Name] = len(jobs)
		}
		jobs = append(jobs, job)
	}
	for i := range jobs {
		if err := jobs[i].resolve(positions); err != nil {
			return nil, fmt.Errorf("line %d: %w", jobs[i].Line, err)
		}
	}
	return jobs, nil
}

func (j *Job) resolve(positions map[string]int) (err error) {
	j.After, err = lookUp(j.afterNames, positions)
	if err == nil {
		j.AfterEnd, err = lookUp(j.afterEndNames, positions)
	}
	j.afterNames, j.afterEndNames = nil, nil
	return err
}

func lookUp(names []string, positions map[string]int) (found []int, err error) {
	for _, name := range names {
		position, known := positions[name]
		if !known {
			return nil, fmt.Errorf("no job is called %s", quote(name))
		}
		found = append(found, position)
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}

// sortJobs searches depth first, with a stack of its own since a chain may be long.
func sortJobs(jobs []Job) (order []int, err error) {
	type visit struct {
		job       int
		unvisited []int
	}
	enter := func(job int) visit { return visit{job, slices.Concat(jobs[job].After, jobs[job].AfterEnd)} }
	entered, left := make([]bool, len(jobs)), make([]bool, len(jobs))
	for root := range jobs {
		if entered[root] {
			continue
		}
		entered[root] = true
		for path := []visit{enter(root)}; len(path) > 0; {
			top := &path[len(path)-1]
			if len(top.unvisited) == 0 {
				left[top.job] = true
				order = append(order, top.job)
				path = path[:len(path)-1]
				continue
			}
			next := top.unvisited[0]
			top.unvisited = top.unvisited[1:]
			if !entered[next] {
				entered[next] = true
				path = append(path, enter(next))
			} else if !left[next] {
				var names []string
				for _, v := range path[slices.IndexFunc(path, func(v visit) bool { return v.job == next }):] {
					names = append(names, quote(jobs[v.job].Name))
				}
				cycle := text.Clip(strings.Join(names, " after "), 500)
				return nil, fmt.Errorf("line %d: the jobs form a cycle: %s after %s", jobs[next].Line, cycle, names[0])
			}
		}
	}
	return order, nil
}

func quote(name string) string { return fmt.Sprintf("%q", text.Clip(name, 100)) }
