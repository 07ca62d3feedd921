package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"github.com/bossworker/bossworker/client"
)

// A spec tells the task called probe what to do.
type spec struct {
	Name  string // added to the file Log when the job starts
	Log   string
	Gate  string        // the job then waits, ignoring its context, until this file exists
	Sleep time.Duration // likewise
	Fault string        // and then has this fault
	Until int           // but only before this attempt, if set
}

// A jobReport is what probe returns.
type jobReport struct {
	Name                       string
	ID                         uint64
	PID, Attempt, Slot, Starts int
	Greeting                   string
}

type workerSetup struct {
	Greeting string
	Log      string // each start is added to it
	Broken   string // starting fails while this file exists, in the way that it names
	Sleep    time.Duration
}

var (
	errNotFound = errors.New("not found")
	errSameText = errors.New("not found")

	greeting string
	starts   int
	retained [][]byte

	probe      = client.Define("probe", runSpec)
	probeAgain = client.Define("probeAgain", func(ctx context.Context, p spec) (jobReport, error) { return runSpec(ctx, p) })
	square     = client.Define("square", func(_ context.Context, n int) (int, error) { return n * n, nil })
	echo       = client.Define("echo", func(_ context.Context, b []byte) ([]byte, error) { return b, nil })
	inflate    = client.Define("inflate", func(_ context.Context, n int) ([]byte, error) { return make([]byte, n), nil })
)

func init() {
	client.RegisterErrors(errNotFound, errSameText)
	client.OnWorkerStart(func(ctx context.Context, s workerSetup) error {
		greeting = s.Greeting
		starts++
		note(s.Log, "start")
		time.Sleep(s.Sleep)
		fault, _ := os.ReadFile(s.Broken)
		return inject(ctx, string(fault))
	})
}

func runSpec(ctx context.Context, p spec) (jobReport, error) {
	job := client.Job(ctx)
	note(p.Log, p.Name)
	for p.Gate != "" && !exists(p.Gate) {
		time.Sleep(time.Millisecond)
	}
	time.Sleep(p.Sleep)
	b := jobReport{p.Name, job.ID, os.Getpid(), job.Attempt, job.Slot, starts, greeting}
	if p.Until > 0 && job.Attempt >= p.Until {
		return b, nil
	}
	return b, inject(ctx, p.Fault)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// note records an event outside the system under test.
func note(log, name string) {
	if log == "" {
		return
	}
	file, err := os.OpenFile(log, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		_, err = fmt.Fprintln(file, name, os.Getpid(), time.Now().UnixNano())
	}
	if err = errors.Join(err, file.Close()); err != nil {
		panic(err)
	}
}

func inject(ctx context.Context, fault string) error {
	switch fault {
	case "":
	case "fail":
		return errors.New("no luck")
	case "sentinel":
		return fmt.Errorf("looking: %w", errNotFound)
	case "permanent":
		return client.Permanent(errNotFound)
	case "later":
		return client.RetryAfter(errors.New("come back"), 100*time.Millisecond)
	case "invalid text":
		return errors.New("bad \xff\xfe bytes")
	case "long error":
		return errors.New(strings.Repeat("x", 100<<10))
	case "panic":
		panic("oh dear")
	case "stray panic":
		go panic("out of sight")
		select {}
	case "goexit":
		runtime.Goexit()
	case "exit":
		os.Exit(0)
	case "fatal":
		fmt.Fprintln(os.Stderr, "cannot go on")
		os.Exit(3)
	case "kill", "stop":
		_ = syscall.Kill(os.Getpid(), map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGSTOP}[fault])
		select {}
	case "overflow":
		return overflow()
	case "segfault":
		return segfault()
	case "await the context":
		<-ctx.Done()
		return ctx.Err()
	case "hang":
		time.Sleep(time.Hour)
	case "spin":
		for n := 0; ; n++ {
			_ = n
		}
	case "leak":
		for {
			allocate(1 << 20)
			time.Sleep(100 * time.Microsecond)
		}
	case "allocate at once":
		allocate(256 << 20)
	case "overwrite the ledger":
		return overwriteLedger()
	default:
		panic("unknown fault " + fault)
	}
	return nil
}

func allocate(size int) {
	block := make([]byte, size)
	for i := 0; i < size; i += 4096 {
		block[i] = 1
	}
	retained = append(retained, block)
}

func overflow() error {
	debug.SetMaxStack(1 << 20)
	var recurse func(int) int
	recurse = func(n int) int { return recurse(n+1) + 1 }
	return fmt.Errorf("%d", recurse(0))
}

// segfault touches memory that is not mapped, with many goroutines in the dump.
func segfault() error {
	for range 500 {
		go time.Sleep(time.Hour)
	}
	page, err := syscall.Mmap(-1, 0, 4096, syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err == nil {
		page[0] = 1
	}
	return err
}

// overwriteLedger overwrites the ledger, as a wild pointer might, and hangs.
func overwriteLedger() error {
	maps, err := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "bossworker-ledger") {
			start, _, _ := strings.Cut(line, "-")
			address, _ := strconv.ParseUint(start, 16, 64)
			clear(unsafe.Slice(*(**byte)(unsafe.Pointer(&address)), 4096))
			time.Sleep(time.Hour)
		}
	}
	return errors.Join(errors.New("no ledger"), err)
}
