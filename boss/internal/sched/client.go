package sched

import pb "github.com/bossworker/bossworker/proto"

// A Sink receives the outcome of a client's jobs.
type Sink interface {
	Deliver(r *pb.Results, outputs []byte)
	Output(o *pb.Output, data []byte)
}

// A Client is one source of jobs. Clients share the workers by turns, and the
// limits that a client sets bind only its own jobs.
type Client struct {
	Sink Sink
	// Recorder is set if the client's jobs are durable.
	Recorder Recorder
	// Forwarder is set if they run in a cluster, and not on this boss's workers.
	Forwarder Forwarder

	// None of the client's jobs start while it is behind with their results, or
	// while it has asked for that.
	Behind, Suspended bool

	tasks        map[string]*task
	classes      map[classKey]*class
	lastDispatch uint64

	// Its jobs that are queued or parked, and their inputs' size.
	waitingJobs, waitingBytes int
	forwardedJobs             int
}

// Forwarded counts the client's jobs that are in the cluster.
func (c *Client) Forwarded() int { return c.forwardedJobs }

func (c *Client) halted() bool { return c.Behind || c.Suspended }

func (c *Client) task(name string) *task {
	if c.tasks == nil {
		c.tasks = map[string]*task{}
	}
	if c.tasks[name] == nil {
		c.tasks[name] = &task{keys: map[uint64]*key{}}
	}
	return c.tasks[name]
}

func (c *Client) class(t *task, perWorker uint32) *class {
	id := classKey{t, max(perWorker, 1)}
	if c.classes == nil {
		c.classes = map[classKey]*class{}
	}
	if c.classes[id] == nil {
		c.classes[id] = &class{client: c, task: t, perWorker: int(id.perWorker)}
	}
	return c.classes[id]
}
