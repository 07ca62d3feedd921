package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/test/daemontest"
	"github.com/bossworker/bossworker/test/testproc"
)

var _ = client.Define("mirror", func(_ context.Context, v any) (any, error) { return v, nil })

func TestOwnWorkerInGoTakesJSON(t *testing.T) {
	// What the wrapper runs first has a worker's environment but not its descriptors, and must not become one.
	s := serve(t, "--worker", "echo chatter; bossworker --version 3<&-; exec bossworker")
	s.expectLine("chatter")
	const values = `{"a":[1,2.5,"<é>",null,true]}` + "\n18446744073709551615\n-9007199254740993\n"
	s.expect(0, `^\Q`+values+`\E$`, "\xef\xbb\xbf"+strings.ReplaceAll(values, "\n", "\r\n\r\n"), "submit", "--task", "mirror", "--wait", "-q")
	s.expect(0, `"input":"\{\\"Name\\":\\"x\\"\}".*"output":"x"`, `{"Name": "x"}`, "submit", "--task", "daemontest.act", "--wait", "--json")
	s.expect(1, `decoding the input: field Times: want a whole number, got text`, `{"Times": "3"}`, "submit", "--task", "daemontest.act", "--wait")
	s.expect(2, `^6\n.*line 2 of stdin is not one JSON value`, "1\n2 3\n4\n", "submit", "--task", "mirror")
	s.expect(2, `^bossworker: line 2 of stdin`, "1\n{\n", "submit", "--task", "mirror", "--key", "all")
	for range 2 {
		s.expect(0, `^7\n8\n$`, "1\n2\n", "submit", "-q", "--task", "mirror", "--key", "all")
	}
	s.expect(2, `no task "miror", only: .*mirror`, "", "submit", "--task", "miror")

	// An id comes as soon as its line has.
	r := s.begin("submit", "--task", "mirror")
	r.send("1\n")
	r.expectLine("9")

	s.expect(0, `^"\\u009b"\n$`, "\"\u009b\"", "submit", "--task", "mirror", "--wait", "-q")
	s.expect(1, `job 11 failed:\n  goroutine.*daemontest.act`, `{"Fault": "panic"}`, "submit", "--task", "daemontest.act", "--wait")
}

// endless is an input that never ends.
type endless string

func (line endless) Read(p []byte) (int, error) { return copy(p, line), nil }

func TestOneKeyTakesALimitedInput(t *testing.T) {
	t.Parallel()
	for _, line := range []string{strings.Repeat("1\n", 1<<15), strings.Repeat("x", 1<<16)} {
		_, err := readWhole(endless(line))
		daemontest.Refused(t, err, "at most 256 MiB and 10000000 lines")
	}
}

func TestWorkerThatCannotStartSaysWhy(t *testing.T) {
	t.Parallel()
	r := launch(t, "serve", "--socket", daemontest.Socket(t), "--state", t.TempDir(), "--worker", "echo no such module >&2; exit 3")
	r.exit(2)
	r.expectStderr("a worker did not start: the worker died with exit status 3, after writing: no such module")
}

func TestNodeWorker(t *testing.T) {
	testproc.Need(t, "node")
	example, err := filepath.Abs("../../../../examples/node-worker")
	daemontest.Must(t, err)
	if _, err := os.Stat(filepath.Join(example, "node_modules")); err != nil {
		testproc.Unavailable(t, "this needs npm install in examples/node-worker")
	}
	s := serve(t, "--grace", "0", "--worker", template.Join([]string{"node", filepath.Join(example, "worker.js")}))
	job := func(status int, pattern, task, input string, flags ...string) {
		t.Helper()
		s.expect(status, pattern, input, "submit", append(flags, "--wait", "--task", task)...)
	}
	job(0, `^\{"greeting":"Hello, Ada!"\}\n`, "greet", `{"name": "Ada"}`)
	job(1, `Error: greet whom\?\n +at .*worker.js.*failed: greet whom\?`, "greet", `{}`)
	s.expect(0, `\n +at .*worker.js`, "", "status", "2")
	s.expect(0, `"stack":"Error: greet whom.*worker.js`, "", "status", "--json", "2")
	s.expect(1, `"stack":"Error: greet whom.*worker.js`, "", "wait", "--json", "2")
	const numbers = `[1234567890123456789,-9007199254740993,18446744073709551615,{"a":5000000000},1.5,1e+300]`
	job(0, `^\Q`+numbers+`\E\n`, "echo", numbers)
	job(0, `"duration_ms":([5-9]\d|\d{3,5})[.,]`, "sleep", `0.06`, "--json")
	job(1, `timeout: timed out after 50ms`, "sleep", `300`, "--timeout", "0.05")
	job(1, `timeout: timed out after 50ms`, "spin", `null`, "--timeout", "0.05")
	job(1, `crashed: the worker died with exit status 3`, "crash", `3`)
	s.expect(2, `no task "command", only: crash, echo, greet, sleep, spin`, "", "submit", "true")

	pool := daemontest.Dial(t, s.socket)
	now := time.Now()
	times := []time.Time{now, now.UTC(), now.In(time.FixedZone("east", 3600))}
	echoed, err := client.Remote[time.Time, time.Time]("echo").Map(t.Context(), pool, times)
	daemontest.Must(t, err)
	for i, at := range echoed {
		daemontest.Equal(t, fmt.Sprint("the echo of ", times[i]), at.UnixNano(), fmt.Sprint(now.UnixNano()))
	}
	slept, err := client.Remote[int, int]("sleep").With(client.Options{PerWorker: 10}).Map(t.Context(), pool, make([]int, 50))
	daemontest.Equal(t, "jobs that share the worker", []any{len(slept), err}, "[50 <nil>]")
	worker := daemontest.Status(t, pool).Workers[0].PID
	s.must(s.cmd.Process.Kill())
	testproc.AwaitDeath(t, worker)
}

func FuzzJSONSurvivesTheTrip(f *testing.F) {
	for _, seed := range []string{`{"a":[1,-2.5e3,null]}`, `18446744073709551616`, `1e999`, `"\ud800"`, `[] []`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		value, err := parseJSON(line)
		if err != nil {
			return
		}
		var want, got any
		if json.Unmarshal([]byte(line), &want) != nil || json.Unmarshal(toJSON(value), &got) != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s became %s", line, toJSON(value))
		}
	})
}

func FuzzParseIDs(f *testing.F) {
	for _, seed := range []string{"1", "5-9,3\n4", "9-5", "-", "1-9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, arg string) {
		ids, err := parseIDs([]string{arg})
		if err != nil || len(ids) > 1000 {
			return
		}
		if again, err := parseIDs([]string{strings.Trim(fmt.Sprint(ids), "[]")}); err != nil || !reflect.DeepEqual(again, ids) {
			t.Errorf("%q gave %v, and that gave %v, %v", arg, ids, again, err)
		}
	})
}

func TestRecycleAboveMustLeaveRoomForAWorker(t *testing.T) {
	t.Parallel()
	r := launch(t, "serve", "--socket", daemontest.Socket(t), "--state", t.TempDir(), "--recycle-above", "1M")
	r.exit(2)
	r.expectStderr("before its first job")
}

func TestWorkersAreRecycledAndEndWhenIdle(t *testing.T) {
	for name, flags := range map[string][]string{"jobs": {"--max-jobs", "1"}, "idle": {"--idle-timeout", "0.05"}} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, flags...)
			first := s.begin("submit", "--wait", "echo $PPID").pids(1)
			testproc.AwaitDeath(t, first...)
			s.expect(0, `1 ok`, "", "submit", "--wait", "true")
		})
	}
}
