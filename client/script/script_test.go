package script

import (
	"context"
	"errors"
	"os"
	"reflect"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/test/testproc"
)

type order struct {
	ID    int64          `json:"id"`
	When  time.Time      `json:"when"`
	Extra map[string]any `json:"extra"`
}

// tasks are the functions of one file in testdata.
type tasks struct {
	order client.Task[order, order]
	text  client.Task[string, string]
	bytes client.Task[[]byte, []byte]
	act   client.Task[string, int]
}

func defineTasks(file string) tasks {
	return tasks{
		order: Define[order, order](file+" order", "testdata/"+file+":same"),
		text:  Define[string, string](file+" text", "testdata/"+file+":same"),
		bytes: Define[[]byte, []byte](file+" bytes", "testdata/"+file+":same"),
		act:   Define[string, int](file+" act", "testdata/"+file+":act"),
	}
}

var (
	byInterpreter = map[string]tasks{"python3": defineTasks("jobs.py"), "perl": defineTasks("jobs.pl"), "node": defineTasks("jobs.js")}
	missing       = Define[string, string]("missing", "testdata/jobs.py:missing")
)

func TestMain(m *testing.M) {
	client.Main()
	os.Exit(m.Run())
}

func startPool(t *testing.T) *client.Pool {
	t.Helper()
	bin := t.TempDir()
	testproc.LinkPython(t, bin)
	pool, err := client.Start(client.Config{Workers: 1, Env: []string{"PATH=" + bin + ":" + os.Getenv("PATH")}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := pool.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return pool
}

func inEachLanguage(t *testing.T, test func(*testing.T, *client.Pool, tasks)) {
	for interpreter, tasks := range byInterpreter {
		t.Run(interpreter, func(t *testing.T) {
			testproc.Need(t, interpreter)
			t.Parallel()
			test(t, startPool(t), tasks)
		})
	}
}

func roundTrip[T any](t *testing.T, pool *client.Pool, task client.Task[T, T], in T) {
	t.Helper()
	if out, err := task.Submit(t.Context(), pool, in).Wait(t.Context()); err != nil || !reflect.DeepEqual(out, in) {
		t.Errorf("sent %#v, got %#v, %v", in, out, err)
	}
}

func TestValuesArriveEqual(t *testing.T) {
	inEachLanguage(t, func(t *testing.T, pool *client.Pool, tasks tasks) {
		extra := map[string]any{"big": 1<<62 + 1, "list": []any{1.5, "é\n", nil, true}}
		roundTrip(t, pool, tasks.order, order{ID: -(1<<62 + 1), When: time.Unix(1e9, 5).UTC(), Extra: extra})
		for _, text := range []string{"", "42", "two\nlines\x00", "caf\xe9 \ufffd 😀"} {
			roundTrip(t, pool, tasks.text, text)
			roundTrip(t, pool, tasks.bytes, []byte(text))
		}
		if _, err := tasks.order.Submit(t.Context(), pool, order{Extra: map[string]any{"name": "caf\xe9"}}).Wait(t.Context()); err == nil {
			t.Error("a string that JSON would change was sent")
		}
	})
}

func TestAFailureCostsOneJob(t *testing.T) {
	inEachLanguage(t, func(t *testing.T, pool *client.Pool, tasks tasks) {
		var mu sync.Mutex
		printed := map[bool]string{}
		hanging := make(chan struct{})
		act := tasks.act.OnOutput(func(in string, output client.Output) {
			mu.Lock()
			defer mu.Unlock()
			if in == "print" {
				printed[output.Stderr] += string(output.Data)
			} else if in == "hang" && strings.HasSuffix(string(output.Data), "\n") {
				close(hanging)
			}
		})
		pid := func(in string) int {
			t.Helper()
			pid, err := act.Submit(t.Context(), pool, in).Wait(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			return pid
		}
		failure := func(in string) *client.JobError {
			t.Helper()
			_, err := act.Submit(t.Context(), pool, in).Wait(t.Context())
			jobErr, ok := errors.AsType[*client.JobError](err)
			if !ok {
				t.Fatalf("%s: got %v", in, err)
			}
			return jobErr
		}

		first := pid("print")
		if printed[false] != "out\n" || printed[true] != "err\n" {
			t.Errorf("the job's output was %v", printed)
		}
		if e := failure("raise"); e.Status != client.StatusFailed || !strings.Contains(e.Message, "no good") || !strings.Contains(e.Report, "jobs.") {
			t.Errorf("an exception gave %+v", e)
		}
		for _, in := range []string{"nothing", "text", "infinity"} {
			if e := failure(in); e.Status != client.StatusFailed {
				t.Errorf("returning %s gave %+v", in, e)
			}
		}
		if got := pid(""); got != first {
			t.Errorf("process %d was replaced by %d after exceptions", first, got)
		}
		if e := failure("segfault"); e.Status != client.StatusCrashed || e.Signal != syscall.SIGSEGV {
			t.Errorf("a segfault gave %+v", e)
		}

		second := pid("")
		future := act.Submit(t.Context(), pool, "hang")
		<-hanging
		future.Cancel()
		testproc.AwaitDeath(t, first, second)
		pid("")
	})
}

func TestAMissingFunctionFailsItsJobs(t *testing.T) {
	testproc.Need(t, "python3")
	_, err := missing.Submit(t.Context(), startPool(t), "").Wait(t.Context())
	if !errors.Is(err, ErrStart) || !strings.Contains(err.Error(), "no function missing") {
		t.Errorf("got %v", err)
	}
}

func TestJobsThatShareAWorkerHaveAProcessEach(t *testing.T) {
	testproc.Need(t, "perl")
	inputs := strings.Fields("a b c d e f g h")
	got, err := byInterpreter["perl"].text.With(client.Options{PerWorker: 3}).Map(t.Context(), startPool(t), inputs)
	if err != nil || !reflect.DeepEqual(got, inputs) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestJunkOnTheAnswerChannelFailsOneJob(t *testing.T) {
	testproc.Need(t, "python3")
	pool, act := startPool(t), byInterpreter["python3"].act
	for _, junk := range []string{"junk 6869", "junk 74ffffffff", "junk 7200000000", "junk 6a000000017b"} {
		if _, err := act.Submit(t.Context(), pool, junk).Wait(t.Context()); client.StatusOf(err) != client.StatusFailed {
			t.Errorf("%s: got %v", junk, err)
		}
		if _, err := act.Submit(t.Context(), pool, "").Wait(t.Context()); err != nil {
			t.Errorf("after %s: %v", junk, err)
		}
	}
}

// Whatever an adapter sends, and however it is cut, a reply is refused or is the
// frame that was sent, and decoding it into a Go value does not panic.
func FuzzReplies(f *testing.F) {
	for _, seed := range []Value{{Text, "a"}, {JSON, `{"id":1,"extra":{"a":[1e400,18446744073709551616]}}`}, {JSON, "null"}, {raised, "E\x00trace"}, {ready, ""}} {
		f.Add(frames{}.encode(nil, seed), uint8(3))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint8) {
		for _, p := range []protocol{frames{}, lines{}} {
			seen := min(int(cut), len(data))
			reply, size, err := p.decode(data[:seen], 0)
			if size == 0 && err == nil {
				reply, size, err = p.decode(data, seen)
			}
			if size == 0 || err != nil {
				continue
			}
			if again := p.encode(nil, reply); string(again) != string(data[:size]) {
				t.Fatalf("%q was read as %q", data[:size], again)
			}
			for _, out := range []any{new(any), new(order), new(int), new([]any), new(map[int]*order), new(struct{ A [2]any })} {
				_ = fromValue(reply, out)
			}
		}
	})
}
