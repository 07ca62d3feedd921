// Package upgrade_test runs programs that were written for the first release (commit
// f42f4fa) against the present library. Testdata has unchanged copies of that commit's
// README program and examples. Do not edit them: if one stops working, so do users'
// programs, and CHANGELOG.md needs an upgrade step.
//
// The data that the first release stored is tested beside the code that reads it:
// in boss/store, boss/cluster and cmd/bossworker/internal/joblog. Only the test that kills
// a daemon while it upgrades its state is here.
package upgrade_test

import (
	"os/exec"
	"regexp"
	"testing"
)

func TestProgramsOfTheFirstRelease(t *testing.T) {
	programs := []struct {
		name  string
		flags []string
		want  string // a pattern for all of stdout
	}{
		{"readme", nil, regexp.QuoteMeta(`[1 0 0 16] 2 of 4 jobs were not ok
[1] square: timed out after 1s
[2] square: crashed: the worker died with exit status 7
`)},
		{"batches", []string{"-second", "200ms"}, `17 done by 5 workers
34 done by 5 workers
51 done by 5 workers
53 done by 5 workers
ids: \[1 (\d+ ){51}53\]
`},
		{"chain", nil, `host 13: resolve: no such name
host 150: inspect: disk full
198 ok
`},
		{"crashy", []string{"-timeout", "2s"}, `input 1000: check: crashed: the worker died with exit status 2: unexpected fault address .*
input 2000: check: timed out after 2s
input 3000: check: crashed: its worker was killed for using \d+ MiB of memory, over the MaxMemory of 100 MiB
99997 ok
`},
		{"deadline", []string{"-second", "400ms"}, `1.2s: slept well
4s: block: cancelled: context deadline exceeded
`},
	}
	for _, program := range programs {
		t.Run(program.name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.Command("go", append([]string{"run", "./testdata/" + program.name}, program.flags...)...)
			cmd.Stderr = t.Output()
			out, err := cmd.Output()
			if err != nil || !regexp.MustCompile("^"+program.want+"$").Match(out) {
				t.Errorf("it ended with %v, and printed:\n%s\nwant:\n%s", err, out, program.want)
			}
		})
	}
}
