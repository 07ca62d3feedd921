package client

import (
	"fmt"
	"math"
	"os"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A group's jobs stop starting while this many bytes of their results, or of
	// their output, wait to be read; and go on when half of that is left.
	maxUnread = 32 << 20
	noHold    = math.MaxUint64
)

// flow passes a group's output to the application, and holds its jobs back when
// the application is behind.
type flow struct {
	printing  bool       // a goroutine is working through backlog
	backlog   []printJob // output, and the results that came after it
	unprinted int        // bytes in backlog
	swamped   bool       // by output
	muted     bool       // output is dropped

	wanted uint64 // the hold that the reader of results asks for
	hold   uint64 // as the boss knows it
}

// A printJob is a piece of output, or else some results.
type printJob struct {
	output *pb.Output
	data   []byte
	outcomes
}

func (j *printJob) size() int { return 64 + len(j.data) + len(j.outputs.Data) }

// regulate tells the boss from which position on no job should start.
func (g *group) regulate() {
	g.swamped = g.unprinted > maxUnread || (g.swamped && g.unprinted > maxUnread/2)
	hold := g.wanted
	if g.swamped {
		hold = 0
	}
	if hold != g.hold {
		g.hold = hold
		g.control(&pb.Control{Action: &pb.Control_Hold{Hold: hold}})
	}
}

func (g *group) receiveOutput(o *pb.Output, data []byte) {
	if g.muted {
		return
	}
	g.queue(printJob{output: o, data: data})
	if !g.printing {
		g.printing = true
		go g.print()
	}
}

func (g *group) queue(job printJob) {
	g.backlog = append(g.backlog, job)
	g.unprinted += job.size()
	g.regulate()
}

func (g *group) print() {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(g.backlog) > 0 {
		job := take(&g.backlog[0])
		g.backlog = g.backlog[1:]
		g.unprinted -= job.size()
		g.regulate()
		switch o := job.output; {
		case o == nil:
			g.handOver(job.outcomes)
		case o.Credit != nil:
			p.out.Add(16, func(m *pb.SessionRequest) { m.Credits = append(m.Credits, o.Credit) })
		default:
			printer := g.sink.printer(int(o.Index))
			if printer == nil {
				printer = printToOwnStreams
			}
			p.mu.Unlock()
			printer(Output{Index: int(o.Index), Attempt: int(o.Attempt), Stderr: o.Stderr, Data: job.data})
			p.mu.Lock()
		}
	}
	g.printing = false
}

func printToOwnStreams(o Output) {
	stream := os.Stdout
	if o.Stderr {
		stream = os.Stderr
	}
	_, _ = stream.Write(o.Data) // as with fmt.Print, there is nobody to tell
}

// dropOutput gives up on a group's output, so that no result waits behind it. Such
// a result is no longer ok.
func (g *group) dropOutput() {
	g.muted, g.printing, g.unprinted = true, false, 0
	for _, job := range take(&g.backlog) {
		if job.output != nil {
			continue
		}
		if job.err == nil {
			job.err, job.outputs = localError(StatusCancelled, g.name(), fmt.Errorf("%w, with output still unread", ErrClosed)), wire.Batch{}
		}
		g.handOver(job.outcomes)
	}
}
