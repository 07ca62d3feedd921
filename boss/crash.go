package boss

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bossworker/bossworker/internal/clock"
	"github.com/bossworker/bossworker/internal/process"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	reportSize = 8 << 10
	leadSize   = 1 << 10 // of what came just before a report, such as a C library's complaint

	// The rest of a dump is withheld up to these limits, in case its worker is dying.
	withholdFor = time.Second
	maxWithheld = 4 << 20
)

// How the Go runtime's crash reports begin. The first line has the cause; the
// thousands that may follow have the other goroutines.
var crashOpenings = []string{
	"panic: ", "fatal error: ", "runtime: ", "unexpected fault address ",
	"SIGSEGV: ", "SIGBUS: ", "SIGABRT: ", "SIGILL: ", "SIGFPE: ", "SIGTRAP: ", "SIGSYS: ", "SIGQUIT: ",
	"WARNING: DATA RACE",
}

// keep takes in some text, and returns what to pass on.
func (r *relay) keep(text []byte) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.withheld != nil {
		return r.withhold(text)
	}
	if r.lastClaim == nil {
		return text
	}
	r.forgetEarlierJobs()
	r.writtenAt = clock.Now()
	r.recent = append(r.recent, text...)
	if r.opening < 0 {
		from := findOpening(r.recent)
		if from < 0 {
			r.recent = slices.Delete(r.recent, 0, max(0, len(r.recent)-leadSize))
			return text
		}
		r.opening = min(from, leadSize)
		r.recent = slices.Delete(r.recent, 0, from-r.opening)
	}
	if dump := findDump(r.recent[r.opening:]); dump >= 0 && !r.wholeDumps {
		wanted := max(0, len(text)-(len(r.recent)-r.opening-dump))
		r.withheld, r.recent = append([]byte{}, text[wanted:]...), r.recent[:r.opening+dump]
		text = append(text[:wanted], "\n(set GOTRACEBACK=all to see the rest)\n"...)
		time.AfterFunc(withholdFor, r.release)
	}
	r.recent = r.recent[:min(len(r.recent), reportSize)]
	return text
}

// withhold keeps back more of a dump, and returns what is too much for that. It needs r.mu.
func (r *relay) withhold(text []byte) (overflow []byte) {
	if len(r.withheld) < maxWithheld {
		r.withheld = append(r.withheld, text...)
		return nil
	}
	overflow, r.withheld = append(r.withheld, text...), nil
	return overflow
}

// release passes on what was withheld, unless the worker has crashed. A dump may also be
// that of a Go program which a handler ran, and then the worker's own text follows it.
func (r *relay) release() {
	r.writing.Lock()
	defer r.writing.Unlock()
	r.mu.Lock()
	text, crashed := r.withheld, r.crashed
	r.withheld = nil
	r.mu.Unlock()
	if !crashed && len(text) > 0 {
		_, _ = r.out.Write(text)
	}
}

// wantsWholeDumps reports whether a worker with these additions to our environment has GOTRACEBACK set.
func wantsWholeDumps(env [][]byte) bool {
	return os.Getenv("GOTRACEBACK") != "" || slices.ContainsFunc(env, func(entry []byte) bool { return bytes.HasPrefix(entry, []byte("GOTRACEBACK=")) })
}

// findDump returns where a report stops being about the crash, or -1. After a fatal
// error the runtime lists every goroutine, and most of a worker's are ours. Only
// then do its headings have "gp=".
func findDump(report []byte) int {
	const heading = "\n\ngoroutine "
	first := bytes.Index(report, []byte(" gp=0x"))
	if first < 0 || !bytes.Contains(report[:first], []byte(heading)) {
		return -1
	}
	if second := bytes.Index(report[first:], []byte(heading)); second >= 0 {
		return first + second
	}
	if len(report) >= reportSize-leadSize {
		return bytes.LastIndexByte(report[:reportSize-leadSize], '\n')
	}
	return -1
}

func (r *relay) forgetEarlierJobs() {
	if r.writtenAt < r.lastClaim() {
		r.recent, r.opening = r.recent[:0], -1
	}
}

// findOpening returns where the first line that opens a crash report begins, or -1.
func findOpening(text []byte) int {
	at := 0
	for line := range bytes.Lines(text) {
		if slices.ContainsFunc(crashOpenings, func(opening string) bool { return bytes.HasPrefix(line, []byte(opening)) }) {
			return at
		}
		at += len(line)
	}
	return -1
}

// The Go runtime catches a fatal signal, prints a report, and exits with this status.
const runtimeExitCode = 2

// caughtSignal returns the signal that the first paragraph of such a report names, or 0.
func caughtSignal(paragraph string) syscall.Signal {
	for line := range strings.Lines(paragraph) {
		name, _, _ := strings.Cut(strings.TrimPrefix(line, "[signal "), ":")
		if signal := unix.SignalNum(name); signal != 0 {
			return signal
		}
	}
	return 0
}

// deathOf describes a worker's end, with the lines of its report that name the cause.
func deathOf(status process.Status, report []byte) *pb.Failure {
	message := fmt.Sprintf("the worker died with %v", status)
	if at := findOpening(report); at >= 0 {
		paragraph, _, _ := strings.Cut(string(report[at:]), "\n\n")
		if signal := caughtSignal(paragraph); signal != 0 && status.ExitCode == runtimeExitCode {
			status.Signal = signal
		}
		lines := strings.SplitN(paragraph, "\n", 4)
		message += ": " + strings.Join(lines[:min(3, len(lines))], "; ")
	} else if len(report) > 0 {
		message += ", after writing: " + string(report[bytes.LastIndexByte(report, '\n')+1:])
	}
	return &pb.Failure{Message: []byte(message), Report: report, Signal: int32(status.Signal), ExitCode: int32(status.ExitCode)}
}
