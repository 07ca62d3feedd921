package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// selectionHelp ends the help of the commands that take a selection.
const selectionHelp = `

An ID may be a range, such as 5-9. --label and --status narrow the IDs down, or with
none select among all jobs.`

var unfinishedStates = []client.State{client.Queued, client.Blocked, client.Scheduled, client.Paused, client.Running}

// A selection is the jobs that a command's arguments and flags name.
type selection struct {
	ids    []client.JobID // sorted, each once
	filter client.Filter
	all    bool
}

func (s *selection) register(fs *pflag.FlagSet) {
	fs.Func("label", "select the jobs that were submitted with this `LABEL`", func(label string) error {
		if label == "" {
			return errors.New("the label is empty")
		}
		s.filter.Labels = append(s.filter.Labels, label)
		return nil
	})
	fs.Func("status", "select the jobs with a `STATUS`, as in queued or failed,timeout", s.addStatuses)
	fs.BoolVar(&s.all, "all", false, "select every job")
}

func (s *selection) addStatuses(list string) error {
	for name := range strings.SplitSeq(strings.ToLower(list), ",") {
		name = strings.TrimSpace(name)
		state := slices.IndexFunc(unfinishedStates, func(state client.State) bool { return state.String() == name })
		status := slices.IndexFunc(allStatuses, func(status client.Status) bool { return status.String() == name })
		switch {
		case state >= 0:
			s.filter.States = append(s.filter.States, unfinishedStates[state])
		case status >= 0:
			s.filter.Statuses = append(s.filter.Statuses, allStatuses[status])
		case name == client.Ended.String():
			s.filter.States = append(s.filter.States, client.Ended)
		default:
			return fmt.Errorf("want some of %v, %v or ended", unfinishedStates, allStatuses)
		}
	}
	return nil
}

// parse reads the ids among a command's arguments.
func (s *selection) parse(args []string) (err error) {
	s.ids, err = parseIDs(args)
	if err == nil && s.all && len(s.ids) > 0 {
		err = errors.New("give either ids or --all")
	}
	slices.Sort(s.ids)
	s.ids = slices.Compact(s.ids)
	return err
}

// require is parse for a command that does nothing without a selection.
func (s *selection) require(args []string, verb string) error {
	err := s.parse(args)
	if err == nil && s.empty() {
		err = fmt.Errorf("nothing was done: give the ids of the jobs to %s, or --label, --status or --all; bossworker status lists them", verb)
	}
	return err
}

func (s *selection) filtered() bool {
	return len(s.filter.Labels)+len(s.filter.States)+len(s.filter.Statuses) > 0
}

func (s *selection) empty() bool { return len(s.ids) == 0 && !s.filtered() && !s.all }

// exact reports whether the user has named each job.
func (s *selection) exact() bool { return len(s.ids) > 0 && !s.filtered() }

func (s *selection) query() client.Query { return client.Query{IDs: s.ids, Filter: s.filter} }

func (s *selection) forControl() client.Selection {
	return client.Selection{IDs: s.ids, Filter: s.filter, All: s.all}
}

// checkLabels refuses a label that no job has, as an unknown id is refused: a
// misspelt one must not pass for work that is done.
func (s *selection) checkLabels(ctx context.Context, pool *client.Pool) error {
	for _, label := range s.filter.Labels {
		ids, err := findIDs(ctx, pool, client.Query{Filter: client.Filter{Labels: []string{label}}, Newest: 1})
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			return fmt.Errorf("no job has the label %q", text.Clip(label, 200))
		}
	}
	return nil
}

// parseIDs reads job ids, and ranges such as 5-9.
func parseIDs(args []string) ([]client.JobID, error) {
	const most = 20_000_000
	var ids []client.JobID
	for word := range strings.FieldsFuncSeq(strings.Join(args, " "), func(r rune) bool { return r == ',' || r <= ' ' }) {
		first, last, isRange := strings.Cut(word, "-")
		if !isRange {
			last = first
		}
		from, fromErr := strconv.ParseUint(first, 10, 63)
		to, toErr := strconv.ParseUint(last, 10, 63)
		switch {
		case fromErr != nil || toErr != nil || to < from:
			return nil, fmt.Errorf("%q is neither a job's id nor a range such as 5-9", word)
		case to-from+uint64(len(ids)) >= most:
			return nil, fmt.Errorf("at most %d jobs can be named at once", most)
		}
		for id := from; id <= to; id++ {
			ids = append(ids, client.JobID(id))
		}
	}
	if len(ids) == 0 && len(args) > 0 {
		// An empty variable in a script must not come to mean every job.
		return nil, errors.New("the job's id is empty")
	}
	return ids, nil
}

// formatIDs writes sorted ids as parseIDs reads them, and cuts a long list short.
func formatIDs(ids []client.JobID) string {
	const mostRanges = 10
	var ranges []string
	for len(ids) > 0 && len(ranges) < mostRanges {
		n := 1
		for n < len(ids) && ids[n] == ids[0]+client.JobID(n) {
			n++
		}
		if n == 1 {
			ranges = append(ranges, fmt.Sprint(ids[0]))
		} else {
			ranges = append(ranges, fmt.Sprint(ids[0], "-", ids[n-1]))
		}
		ids = ids[n:]
	}
	if len(ids) > 0 {
		ranges = append(ranges, "…")
	}
	return strings.Join(ranges, ",")
}

// nameJobs returns "job 3" or "jobs 3-5,9".
func nameJobs(ids []client.JobID) string {
	if len(ids) == 1 {
		return "job " + formatIDs(ids)
	}
	return "jobs " + formatIDs(ids)
}
