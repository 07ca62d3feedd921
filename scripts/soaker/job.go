package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

// An act is what a job does.
type act int

const (
	succeed act = iota
	shell       // runs a quick command, and succeeds
	wait        // writes its output and succeeds, once it is released
	grow        // takes some memory, and succeeds
	flake       // fails at its first start only
	fail
	postpone // fails, and asks for its retry in an hour
	panics
	exit // ends its process with exitCode

	// These end only by their timeout.
	obey  // returns when told to
	hang  // sleeps through that
	spin  // computes through that
	spawn // waits for a command whose descendant has left its session
)

func (a act) String() string {
	return [...]string{"succeed", "shell", "wait", "grow", "flake", "fail", "postpone", "panic", "exit", "obey", "hang", "spin", "spawn"}[a]
}

func (a act) endless() bool { return a >= obey }

const (
	exitCode   = 7
	maxPayload = 4 << 20
	growth     = 64 << 20
)

// A Job is an input, with its script.
type Job struct {
	ID         int
	Act        act
	Step       int           // in a chain, the step that acts; the other just succeeds
	Pause      time.Duration // before it acts
	OutputSize int           // bytes of output, before it acts
	Reply      int           // bytes in its answer
	Key        int           // if not 0, the place in the record of a key that it has to itself
	CPUs, GPUs int           // its needs
	Data       []byte
	Blob       *client.Blob `json:"-" msgpack:"Blob"` // if set, the answer has one too
	Passed     int          // steps
}

// An Answer proves which input a job had.
type Answer struct {
	ID, Passed int
	Sum        uint32
	Key        int // if not 0, the place in the record of a key that it has to itself
	CPUs, GPUs int // its needs
	Data       []byte
	Blob       *client.Blob
}

func (j *Job) answer(passed int) Answer {
	return Answer{ID: j.ID, Passed: passed, Sum: crc32.ChecksumIEEE(j.Data), Data: noise(j.ID+1, j.Reply)}
}

func (j *Job) errorText() string { return fmt.Sprintf("job %d gives up", j.ID) }

var pattern = sync.OnceValue(func() []byte {
	data := make([]byte, 4099)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
})

// Small payloads have a source of their own, so that a new worker seldom has to
// make the large one.
var (
	smallNoise = sync.OnceValue(func() []byte { return slices.Repeat(pattern(), 2) })
	largeNoise = sync.OnceValue(func() []byte { return slices.Repeat(pattern(), maxPayload/len(pattern())+2) })
)

// noise returns bytes that differ from those for nearby ids. They must not be changed.
func noise(id, size int) []byte {
	source := smallNoise
	if size > len(pattern()) {
		source = largeNoise
	}
	return source()[id%len(pattern()):][:size:size]
}

var (
	pass = client.Define("pass", func(ctx context.Context, j Job) (Job, error) {
		err := j.perform(ctx, ownPID, client.Job(ctx).Stdout)
		j.Passed++
		return j, err
	})
	work = client.Define("work", respond)
	// A limit binds all calls of a task's name, so those that set one have their own.
	limited = client.Define("limited", respond)
)

func respond(ctx context.Context, j Job) (Answer, error) {
	err := j.perform(ctx, ownPID, client.Job(ctx).Stdout)
	answer := j.answer(j.Passed)
	if j.Blob != nil {
		answer.Blob = j.answerWithBlob()
	}
	return answer, err
}

func (c *call) task() client.Task[Job, Answer] {
	task := work
	if c.options.Concurrency > 0 {
		task = limited
	} else if c.steps > 1 {
		task = client.Then(pass, work)
	}
	if c.keys > 0 {
		task = task.KeyBy(func(j Job) string { return strconv.Itoa(j.Key) })
	}
	if c.needs {
		task = task.NeedsBy(func(j Job) client.Needs { return client.Needs{CPUs: j.CPUs, GPUs: j.GPUs} })
	}
	return task.With(c.options)
}

// workAsCommand is a job of `run`, which is given as JSON and answers by its output.
func workAsCommand(script string) error {
	var j Job
	if err := json.Unmarshal([]byte(script), &j); err != nil {
		return err
	}
	if j.Act == hang {
		signal.Ignore(syscall.SIGTERM)
	}
	worker := os.Getppid()
	if roleOf(worker) != "worker" {
		worker = 0 // it has died already
	}
	return j.perform(context.Background(), worker, os.Stdout)
}

var (
	ownRecord = sync.OnceValues(func() (record, error) { return openRecord(os.Getenv(recordVariable)) })
	ownPID    = os.Getpid()
	lastEnd   atomic.Uint32 // of a job in this process
)

func (j *Job) perform(ctx context.Context, worker int, stdout io.Writer) error {
	r, err := ownRecord()
	if err != nil {
		return err
	}
	e := &r[j.ID]
	starts := e.start(j.Passed, ownIdentity(), worker, moment(lastEnd.Load()))
	defer func() { lastEnd.Store(uint32(e.end())) }()
	if j.Step != j.Passed {
		return nil
	}
	if j.Key != 0 || j.GPUs > 0 {
		defer r.occupy(e, j.places(ctx, e))()
	}
	time.Sleep(j.Pause)
	for j.Act == wait && !e.released.Load() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	for piece := range slices.Chunk(noise(j.ID, j.OutputSize), 1+j.OutputSize/3) {
		if _, err := stdout.Write(piece); err != nil {
			return err
		}
	}
	return j.act(ctx, e, starts)
}

// places returns the places in the record of the key and the GPUs that a job has to itself.
func (j *Job) places(ctx context.Context, e *entry) (places []int) {
	for _, id := range client.Job(ctx).GPUs {
		place, _ := strconv.Atoi(id)
		places = append(places, place)
	}
	if len(places) != j.GPUs {
		e.crowded.Store(true)
	}
	if j.Key != 0 {
		places = append(places, j.Key)
	}
	return places
}

func (j *Job) act(ctx context.Context, e *entry, starts int) error {
	switch j.Act {
	case shell:
		return client.Command(ctx, "true").Run()
	case wait:
		return ctx.Err()
	case grow:
		return takeMemory()
	case postpone:
		return client.RetryAfter(errors.New(j.errorText()), time.Hour)
	case flake, fail:
		if j.Act == fail || starts == 1 {
			return errors.New(j.errorText())
		}
	case panics:
		panic(j.errorText())
	case exit:
		os.Exit(exitCode)
	case obey:
		<-ctx.Done()
		return ctx.Err()
	case hang:
		time.Sleep(1000 * time.Hour)
	case spin:
		for e.began.Load() != 0 {
			continue
		}
	case spawn:
		return spawnDescendant(ctx, e)
	case succeed:
	}
	return nil
}

// takeMemory grows slowly enough for the boss to see it.
func takeMemory() error {
	memory, err := syscall.Mmap(-1, 0, growth, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return err
	}
	for mebibyte := range slices.Chunk(memory, 1<<20) {
		clear(mebibyte)
		time.Sleep(time.Millisecond)
	}
	return syscall.Munmap(memory)
}

func spawnDescendant(ctx context.Context, e *entry) error {
	cmd := client.Command(ctx, "sh", "-c", "setsid sleep 3600 & echo $!; wait")
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	var pid int
	_, _ = fmt.Fscan(bufio.NewReader(out), &pid) // it may have been killed already
	e.descendant.Store(uint64(identityOf(pid)))
	return cmd.Wait()
}
