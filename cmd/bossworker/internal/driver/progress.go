package driver

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const (
	progressDelay    = 400 * time.Millisecond // a quick run shows no bar
	progressInterval = 150 * time.Millisecond
)

// progress is counted by a run and read by the goroutine that draws the bar.
type progress struct {
	read, done, failed atomic.Int64
	total              atomic.Int64 // 0 while input is still coming

	// Jobs start in the order of their indexes, so the unfinished one with the lowest
	// index has been under way longest.
	mu     sync.Mutex
	names  map[int]string // of the unfinished jobs, by index; nil if none are named
	oldest int            // no unfinished job has a lower index
	starts []startSample  // ascending; only those that cover oldest or a later job
}

// A startSample says that the jobs below an index had started by some time.
type startSample struct {
	below int
	by    time.Time
}

func (p *progress) name(index int, name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.names[index] = text.Line(text.Clip(name, 60))
}

func (p *progress) finished(index int) {
	if p.names == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.names, index)
}

// longest notes how many jobs have started by now. It returns the name of the one
// that has been under way longest, and for how long.
func (p *progress) longest(started int, now time.Time) (string, time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.names) == 0 {
		return "", 0
	}
	for _, unfinished := p.names[p.oldest]; !unfinished; _, unfinished = p.names[p.oldest] {
		p.oldest++
	}
	if len(p.starts) == 0 || started > p.starts[len(p.starts)-1].below {
		p.starts = append(p.starts, startSample{below: started, by: now})
	}
	for len(p.starts) > 0 && p.starts[0].below <= p.oldest {
		p.starts = p.starts[1:]
	}
	if len(p.starts) == 0 {
		return "", 0
	}
	return p.names[p.oldest], now.Sub(p.starts[0].by)
}

// frame is the state of a run at one moment.
type frame struct {
	total                 int // 0 while input is still coming
	done, failed, running int
	elapsed               time.Duration
	longest               string // the job that has run longest
	memory                client.MemoryStats
	longestFor            time.Duration
}

// show draws a bar until stop is called. load describes the pool.
func (p *progress) show(c *console, ordered bool, load func() client.Stats) (stop func()) {
	start := time.Now()
	quit, gone := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(gone)
		defer c.status("")
		for wait := progressDelay; ; wait = progressInterval {
			select {
			case <-quit:
				return
			case <-time.After(wait):
			}
			read := int(p.read.Load())
			stats := load()
			running, queued := stats.Running, stats.Queued
			f := frame{done: int(p.done.Load()), failed: int(p.failed.Load()), running: running, elapsed: time.Since(start)}
			f.memory = stats.Memory
			f.total = int(p.total.Load())
			if ordered { // results that wait for their turn are done too
				f.done = max(f.done, read-running-queued)
			}
			f.longest, f.longestFor = p.longest(f.done+running, time.Now())
			width, _, err := term.GetSize(syscall.Stderr)
			if err != nil || width == 0 {
				width = 80
			}
			if read > 0 { // or someone may be typing the input
				c.status(f.render(width))
			}
		}
	}()
	return func() {
		close(quit)
		<-gone
	}
}

// render returns a line narrower than width, since one that wrapped could not
// be erased.
func (f frame) render(width int) string {
	line := fmt.Sprint(f.done)
	if f.total > 0 {
		line += fmt.Sprint("/", f.total)
	}
	line += fmt.Sprintf(" done, %d failed, %d running", f.failed, f.running)
	if f.memory.Suspended > 0 {
		line += fmt.Sprintf(" (%d suspended for memory)", f.memory.Suspended)
	} else if f.memory.Short {
		line += " (short of memory)"
	}
	// The rate is over the whole run. The library's covers five seconds, which
	// says nothing about jobs that take minutes.
	if rate := float64(f.done) / f.elapsed.Seconds(); f.done > 0 {
		line += ", " + perTime(rate)
		if f.total > 0 {
			left := time.Duration(float64(f.total-f.done)/rate+0.5) * time.Second
			line += fmt.Sprint(", ", left, " left")
		}
	}
	if f.longestFor >= time.Second && f.running > 0 {
		line += fmt.Sprintf("; longest %s: %s", f.longestFor.Truncate(time.Second), f.longest)
	}
	line = text.Fit(line, width-1)
	room := min(width-text.Width(line)-10, 30)
	if f.total > 0 && room >= 5 {
		bar := progressbar.NewOptions(f.total, progressbar.OptionSetWriter(io.Discard), progressbar.OptionSetWidth(room),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false))
		_ = bar.Set(f.done)
		_ = bar.RenderBlank()
		return strings.Trim(bar.String(), "\r ") + " " + line
	}
	return line
}

func perTime(rate float64) string {
	switch {
	case rate >= 10:
		return fmt.Sprintf("%.0f/s", rate)
	case rate >= 1:
		return fmt.Sprintf("%.1f/s", rate)
	case rate*60 >= 1:
		return fmt.Sprintf("%.1f/min", rate*60)
	}
	return fmt.Sprintf("%.1f/h", rate*3600)
}
