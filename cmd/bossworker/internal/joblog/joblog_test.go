package joblog

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var gzip = Work{Dir: "/data", Command: []string{"gzip", "{}"}}

// run plays a run over inputs in which those in succeed do, and returns the ones that it did not skip.
func run(t *testing.T, path string, work Work, resume bool, inputs, succeed string) (ran string) {
	t.Helper()
	log, err := (&Flags{path, resume}).Open(work)
	if err != nil {
		t.Fatal(err)
	}
	for i := range len(inputs) {
		input := inputs[i : i+1]
		if log.Skip([]string{input}) {
			continue
		}
		ran += input
		if err := log.Record(Entry{Input: input}, [][]string{{input}}, strings.Contains(succeed, input)); err != nil {
			t.Fatal(err)
		}
	}
	if err := log.Close(); err != nil {
		t.Fatal(err)
	}
	return ran
}

func TestWorkIsKnownByWhatItIs(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for i, step := range []struct {
		work                  Work
		resume                bool
		inputs, succeed, want string
	}{
		{gzip, true, "abc\xfe", "ab\xfe", "abc\xfe"},
		{gzip, true, "dcbaa\xff\xfe", "", "dca\xff"},
		{Work{Dir: "/other", Command: gzip.Command}, true, "ab", "", "ab"},
		{Work{Dir: "/data", Command: []string{"gzip {}"}}, false, "abc", "abc", "abc"},
		{gzip, true, "abc", "", "c"},
		{gzip, false, "ab", "b", "ab"},
		{gzip, true, "ab", "", "a"},
	} {
		if got := run(t, path, step.work, step.resume, step.inputs, step.succeed); got != step.want {
			t.Errorf("run %d did %q, want %q", i+1, got, step.want)
		}
	}
}

func TestALogCutAnywhereResumes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	run(t, path, gzip, false, "ab", "ab")
	whole, _ := os.ReadFile(path)
	for size := range len(whole) {
		if err := os.WriteFile(path, whole[:size], 0o666); err != nil {
			t.Fatal(err)
		}
		want := "ab"[bytes.Count(whole[:size], []byte(`"]}`)):]
		if got := run(t, path, gzip, true, "ab", "ab"); got != want {
			t.Fatalf("cut at %d: did %q, want %q", size, got, want)
		}
		if got := run(t, path, gzip, true, "ab", ""); got != "" {
			t.Fatalf("cut at %d: did %q a second time", size, got)
		}
	}
}

func TestVersion1StillOpens(t *testing.T) {
	log, err := (&Flags{"testdata/version1.jsonl", true}).Peek(gzip)
	if err != nil || !log.Skip([]string{"a"}) || log.Skip([]string{"b"}) {
		t.Errorf("want a done and b not; error %v", err)
	}
}

// A log of version 1 knows nothing of variables. They are taken to be those of the next run.
func TestVersion1WithNumbersAndVariables(t *testing.T) {
	old, _ := os.ReadFile("testdata/version1.jsonl")
	path := filepath.Join(t.TempDir(), "log")
	_ = os.WriteFile(path, old, 0o666)
	work := gzip
	work.Numbered = true
	log, err := (&Flags{path, true}).Peek(work)
	if err != nil || log.SkipJob(2, [][]string{{"a"}}) || !log.SkipJob(1, [][]string{{"a"}}) {
		t.Errorf("want a done as job 1, and not as job 2; error %v", err)
	}
	work.Numbered, work.Variables = false, []string{"LEVEL"}
	for i, step := range [][2]string{{"1", "b"}, {"9", "ab"}, {"1", "b"}} {
		t.Setenv("LEVEL", step[0])
		if got := run(t, path, work, true, "ab", ""); got != step[1] {
			t.Errorf("run %d did %q, want %q", i+1, got, step[1])
		}
	}
}

func TestAJobThatWasKilledWhileItRanAgainIsNotDone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	run(t, path, gzip, false, "ab", "ab")
	log, err := (&Flags{path, false}).Open(gzip)
	if err != nil {
		t.Fatal(err)
	}
	log.Skip([]string{"a"})
	_ = log.file.Close() // as a kill would
	if got := run(t, path, gzip, true, "ab", ""); got != "a" {
		t.Errorf("did %q, want a", got)
	}
}

func TestAVoidProcessHasDoneNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	log, err := (&Flags{path, true}).Open(gzip)
	if err != nil {
		t.Fatal(err)
	}
	record := func(input, process string) error {
		return log.Record(Entry{Process: process}, [][]string{{input}}, true)
	}
	err = errors.Join(record("a", "bad"), record("b", "good"), log.Void("bad"), record("c", "bad"), log.Close())
	if got := run(t, path, gzip, true, "abc", ""); got != "ac" || err != nil {
		t.Errorf("did %q, want ac; error %v", got, err)
	}
}

func TestAnEndlessLineIsRefused(t *testing.T) {
	zeros, err := os.Open("/dev/zero")
	if err != nil {
		t.Fatal(err)
	}
	defer zeros.Close()
	err = newLog("", gzip, true).load(io.MultiReader(strings.NewReader(magic), zeros))
	if err == nil || !strings.Contains(err.Error(), "a line of over 100 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestOtherFilesAreLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	for content, want := range map[string]string{"my thesis": "not a job log", "\nnotes": "not a job log", magic + "3}\n": "newer"} {
		_ = os.WriteFile(path, []byte(content), 0o666)
		_, err := (&Flags{path, true}).Open(gzip)
		if after, _ := os.ReadFile(path); err == nil || !strings.Contains(err.Error(), want) || string(after) != content {
			t.Errorf("%q: got %v, and the file is now %q", content, err, after)
		}
	}
}

func TestOneRunAtATime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	first, err := (&Flags{path, true}).Open(gzip)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = first.Close() }()
	if _, err := (&Flags{path, true}).Open(gzip); err == nil || !strings.Contains(err.Error(), "another run") {
		t.Errorf("got %v", err)
	}
}

func FuzzLoad(f *testing.F) {
	sample, _ := os.ReadFile("testdata/version1.jsonl")
	f.Add(sample)
	f.Fuzz(func(t *testing.T, data []byte) {
		log := newLog("", gzip, true)
		work, _ := log.header.Work.MarshalText()
		_ = log.load(bytes.NewReader(data))
		if len(log.done) > 0 && !bytes.Contains(bytes.ToLower(data), work) && !bytes.Contains(data, []byte(`\u`)) {
			t.Fatal("counted jobs of other work")
		}
	})
}
