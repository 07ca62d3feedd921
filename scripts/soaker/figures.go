package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
)

// figures are what the soak has counted and measured, by target. They are printed as
// the tables of docs/reliability.md. The methods are safe for concurrent use.
type figures struct {
	mu      sync.Mutex
	targets []string                  // in their order; the last is under way
	counts  map[string]map[string]int // by row, then by target
	peaks   map[string]usage          // by role
	growth  []string                  // rows
}

func newFigures() *figures {
	return &figures{counts: map[string]map[string]int{}, peaks: map[string]usage{}}
}

func (f *figures) begin(target string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.targets = append(f.targets, target)
}

// noteTotal gives the present target what the earlier ones do not have of a total.
func (f *figures) noteTotal(row string, total int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.targets) == 0 {
		return
	}
	if f.counts[row] == nil {
		f.counts[row] = map[string]int{}
	}
	for _, n := range f.counts[row] {
		total -= n
	}
	f.counts[row][f.targets[len(f.targets)-1]] += total
}

func (f *figures) notePeak(role string, u usage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.peaks[role] = f.peaks[role].max(u)
}

func (f *figures) noteGrowth(who string, early, late []usage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, a := bounds(early)
	_, b := bounds(late)
	f.growth = append(f.growth, fmt.Sprintf("| %s: %s | %d, %d | %d, %d | %d, %d | %d, %d |", f.targets[len(f.targets)-1], who,
		a.memory, b.memory, a.shared, b.shared, a.disk, b.disk, a.descriptors, b.descriptors))
}

// print writes the tables, with the rows of counts in the given order.
func (f *figures) print(w io.Writer, rows []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fmt.Fprintf(w, "\n| | %s | all |\n|---|%s\n", strings.Join(f.targets, " | "), strings.Repeat("--:|", len(f.targets)+1))
	for _, row := range rows {
		line, all := "| "+row, 0
		for _, target := range f.targets {
			line += fmt.Sprintf(" | %d", f.counts[row][target])
			all += f.counts[row][target]
		}
		fmt.Fprintf(w, "%s | %d |\n", line, all)
	}
	const columns = "memory, MiB | shared, MiB | disk, MiB | descriptors |\n|---|--:|--:|--:|--:|"
	fmt.Fprintln(w, "\n| the most at any time |", columns)
	for _, role := range slices.Sorted(maps.Keys(f.peaks)) {
		u := f.peaks[role]
		fmt.Fprintf(w, "| %s | %d | %d | %d | %d |\n", role, u.memory, u.shared, u.disk, u.descriptors)
	}
	if len(f.growth) > 0 {
		fmt.Fprintf(w, "\n| the most when idle: first third, last third | %s\n%s\n", columns, strings.Join(f.growth, "\n"))
	}
	fmt.Fprintln(w)
}
