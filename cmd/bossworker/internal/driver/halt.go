package driver

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// Halt is the value of --halt: a rule that ends a run early. The zero value never does.
type Halt struct {
	source string
	now    bool    // running jobs are stopped, and not awaited
	counts string  // "fail", "success" or "done"
	limit  float64 // a number of jobs, or a percentage of all
	share  bool
}

// ErrTooMuchToCount refuses input that is too large to be read whole for a share.
var ErrTooMuchToCount = errors.New("--halt with a share reads the whole input first, and this is too large for that; give it a number of jobs")

// Register adds --halt to fs.
func (h *Halt) Register(fs *pflag.FlagSet) {
	fs.Var(h, "halt", "stop early; `WHEN` is as in soon,fail=3 or now,fail=10% or now,success=1")
}

// Type names the value in --help.
func (h *Halt) Type() string { return "WHEN" }

// String returns the rule as it was given.
func (h *Halt) String() string { return h.source }

// Set reads a rule such as "soon,fail=3" or "now,success=10%".
func (h *Halt) Set(s string) error {
	switch s {
	case "never", "0":
		*h = Halt{}
		return nil
	case "1":
		s = "soon,fail=1"
	case "2":
		s = "now,fail=1"
	}
	when, condition, _ := strings.Cut(s, ",")
	counts, value, _ := strings.Cut(condition, "=")
	number, share := strings.CutSuffix(value, "%")
	limit, err := strconv.ParseFloat(number, 64)
	validLimit := err == nil && limit > 0 && (share && limit <= 100 || !share && limit == float64(int32(limit)))
	if when != "now" && when != "soon" || counts != "fail" && counts != "success" && counts != "done" || !validLimit {
		return errors.New("want soon or now, then fail=, success= or done= and a number or a share, as in soon,fail=3 or now,fail=10%")
	}
	*h = Halt{source: s, now: when == "now", counts: counts, limit: limit, share: share}
	return nil
}

// NeedsTotal reports whether the rule is a share of all jobs. Do then reads its whole input first.
func (h *Halt) NeedsTotal() bool { return h.share }

func (h *Halt) enabled() bool { return h.source != "" }

// threshold is how many jobs must meet the condition, in a run of total jobs.
func (h *Halt) threshold(total int) int {
	if h.share {
		return max(1, int(math.Ceil(h.limit*float64(total)/100)))
	}
	return int(h.limit)
}

// matches reports whether a job with this status counts toward the threshold.
func (h *Halt) matches(status string) bool {
	return status == OK && h.counts != "fail" || isFailure(status) && h.counts != "success"
}

func (h *Halt) reason() error { return fmt.Errorf("--halt %s", h.source) }
