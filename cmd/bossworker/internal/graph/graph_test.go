package graph

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

func read(file string) ([]Job, []int, error) {
	return Read(input.NewLines(strings.NewReader(file), "graph"))
}

const sample = "\xef\xbb\xbf" + `{"name": "test", "command": ["go", "test", 1], "After": "build", "after_end": [7], "max_memory": "1G", "label": null}` + "\r\n \r\n" +
	`{"name": "build", "command": "make -j2", "attempts": 3}
{"name": 7, "command": "true", "after": ["build", "build"]}`

func TestRead(t *testing.T) {
	jobs, order, err := read(sample)
	const want = `[{1 test  [go test 1] [1] [2] map[max-memory:1G] [] []} {3 build make -j2 [] [] [] map[attempts:3] [] []} {4 7 true [] [1] [] map[] [] []}] [1 2 0]`
	if got := fmt.Sprint(jobs, order); err != nil || got != want {
		t.Errorf("got %s and %v\nwant %s", got, err, want)
	}
}

var refused = map[string]string{
	`{"name":"a","command":"x"}` + "\n" + `{"name":"a","command":"y"}`: `line 2: the name "a" is that of line 1 too`,
	`{"command":"x","after":["b"]}`:                                    `line 1: no job is called "b"`,
	`{"command":"x","after":""}`:                                       `line 1: no job is called ""`,
	`{"name":"a","command":"x","after":"a"}`:                           `line 1: the jobs form a cycle: "a" after "a"`,
	`{"command":"x","after":"a"}
{"name":"a","command":"x","after":"b"}
{"name":"b","command":"x","after_end":"a"}`: `line 2: the jobs form a cycle: "a" after "b" after "a"`,
	`{"command":"x","after":"a","after":"b"}`: `"after" is one too many`,
	`{"name":"a"}`:            `no "command"`,
	`{"command":true}`:        `want a line for the shell`,
	`{"command":["a",["b"]]}`: `want text or a number`,
	`{"command":"a\u0000"}`:   `NUL`,
	`[{"command":"x"}]`:       `one JSON object on each line`,
	"{\n}":                    `does not end on its line`,
	`{"command":"x"},`:        `more follows`,
	`{command:"x"}`:           `not JSON`,
}

func TestRefusals(t *testing.T) {
	for file, want := range refused {
		if _, _, err := read(file); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s\ngave %v, want %s", file, err, want)
		}
	}
}

// FuzzRead checks that every job of an accepted graph has a command, and gets its turn.
func FuzzRead(f *testing.F) {
	f.Add(sample)
	for file := range refused {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file string) {
		jobs, order, err := read(file)
		if err != nil {
			return
		}
		ended := make([]bool, len(jobs))
		for _, i := range order {
			ended[i] = !slices.ContainsFunc(slices.Concat(jobs[i].After, jobs[i].AfterEnd), func(other int) bool { return !ended[other] })
		}
		for i, job := range jobs {
			if !ended[i] || (job.ShellLine == "") == (len(job.Words) == 0) {
				t.Errorf("this job cannot run: %+v", job)
			}
		}
	})
}
