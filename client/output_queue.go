package client

import (
	"fmt"
	"math"
	"os"

	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// A group's jobs stop starting while this many bytes of their results, or of
	// their output, wait to be read; and go on when half of that is left.
	maxUnread = 32 << 20
	noLimit   = math.MaxUint64
)

// An outputQueue holds a group's output until the application has taken it.
type outputQueue struct {
	items     []queued // output, and the results that came after it
	bytes     int      // in items
	printing  bool     // a goroutine is working through items
	overLimit bool     // so no job may start
	dropping  bool     // nobody wants more output
}

// A startLimit is the position from which on a group's jobs must not start, because
// the application is behind.
type startLimit struct {
	wanted uint64 // by the reader of results
	sent   uint64 // to the boss
}

// A queued item is a piece of output, or else some results.
type queued struct {
	output  *pb.Output
	data    []byte
	results outcomes
}

func (q *queued) size() int { return 64 + len(q.data) + shm.Size(q.results.outputs.Data) }

// regulate tells the boss from which position on no job should start.
func (g *group) regulate() {
	q := &g.output
	q.overLimit = q.bytes > maxUnread || (q.overLimit && q.bytes > maxUnread/2)
	limit := g.limit.wanted
	if q.overLimit {
		limit = 0
	}
	if limit != g.limit.sent {
		g.limit.sent = limit
		g.control(&pb.Control{Action: &pb.Control_Hold{Hold: limit}})
	}
}

func (g *group) receiveOutput(o *pb.Output, data []byte) {
	if g.output.dropping {
		return
	}
	g.enqueueOutput(queued{output: o, data: data})
	if !g.output.printing {
		g.output.printing = true
		go g.print()
	}
}

func (g *group) enqueueOutput(item queued) {
	g.output.items = append(g.output.items, item)
	g.output.bytes += item.size()
	g.regulate()
}

func (g *group) print() {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(g.output.items) > 0 {
		item := take(&g.output.items[0])
		g.output.items = g.output.items[1:]
		g.output.bytes -= item.size()
		g.regulate()
		switch o := item.output; {
		case o == nil:
			g.passToSink(item.results)
		case o.Credit != nil:
			p.out.Add(16, func(m *pb.SessionRequest) { m.Credits = append(m.Credits, o.Credit) })
		default:
			g.printPieces(o, item.data)
		}
	}
	g.output.printing = false
}

// printPieces passes on an output, which is one piece or a run of them. It lets go of
// the pool's lock for each.
func (g *group) printPieces(o *pb.Output, data []byte) {
	pieces, offsets := wire.Batch{Sizes: o.Sizes, Data: data}, o.Offsets
	if len(offsets) == 0 {
		pieces.Sizes, offsets = []uint32{uint32(len(data))}, []uint32{0}
	}
	for _, offset := range offsets {
		if g.output.dropping {
			return
		}
		index := int(o.Index) + int(offset)
		printer := g.sink.printer(index)
		if printer == nil {
			printer = printToOwnStreams
		}
		g.pool.mu.Unlock()
		printer(Output{Index: index, Attempt: int(o.Attempt), Stderr: o.Stderr, Data: pieces.Pop()})
		g.pool.mu.Lock()
	}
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
	g.output.dropping, g.output.printing, g.output.bytes = true, false, 0
	for _, item := range take(&g.output.items) {
		if item.output != nil {
			continue
		}
		if item.results.err == nil {
			item.results.err, item.results.outputs = localError(StatusCancelled, g.name(), fmt.Errorf("%w, with output still unread", ErrClosed)), wire.Batch{}
		}
		g.passToSink(item.results)
	}
}
