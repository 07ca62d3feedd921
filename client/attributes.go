package client

import (
	"errors"
	"fmt"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// Needs are what a job holds while it runs. It starts only when they are free, and is
// refused with [ErrUnsatisfiable] if they are more than the pool has in all.
type Needs struct {
	// CPUs is how many of the pool's Workers the job counts as; by default one.
	CPUs int
	// Memory, in bytes, counts against the pool's memory.
	Memory int64
	// GPUs is how many of the pool's devices the job has to itself.
	GPUs int
}

// KeyBy returns the task with a key for each job, such as its host or its tenant. Keys
// are what ConcurrencyPerKey, RatePerKey and Sticky in [Options] go by, and [Throttle].
// A key has at most 4 KiB, and an empty one is none.
//
// The function runs in the application, as a job is submitted. In a chain a job keeps
// its key through all the steps, so call KeyBy on the first step or on the chain.
func (t Task[In, Out]) KeyBy(key func(In) string) Task[In, Out] {
	t.keyBy = key
	return t
}

// NeedsBy returns the task with needs for each job. The function runs like KeyBy's.
func (t Task[In, Out]) NeedsBy(needs func(In) Needs) Task[In, Out] {
	t.needsBy = needs
	return t
}

// prepared are consecutive jobs that are ready to be sent, or one that cannot be. They
// are valid until their scratch is used again.
type prepared struct {
	count      int
	inputs     wire.Batch
	attributes *pb.Attributes // nil if the task has none
	err        error
}

// size returns the bytes that the jobs take until they have ended.
func (j *prepared) size() int { return shm.Size(j.inputs.Data) + len(j.attributes.GetKeys()) }

// discard frees the shared memory of jobs that will not be sent.
func (j *prepared) discard() { shm.Release(j.inputs.Data) }

// prepare returns the jobs for the first inputs: at least one, and at most most.
func (t *Task[In, Out]) prepare(p *Pool, s *scratch, inputs []In, most int) prepared {
	s.enc.Arena = p.arena.Packer()
	var jobs prepared
	jobs.count, jobs.inputs, jobs.err = t.encode(s, inputs, most)
	if jobs.err != nil {
		return prepared{count: 1, err: inputError(jobs.err)}
	}
	if s.batch.Data == nil && jobs.count > 1 && jobs.count < len(inputs) {
		// The message has taken the buffer, and another such batch follows.
		s.batch.Data = make([]byte, 0, len(jobs.inputs.Data)*9/8)
	}
	if !t.hasAttributes() {
		return jobs
	}
	if s.attributes == nil {
		s.attributes = new(pb.Attributes)
	}
	a := s.attributes
	a.KeySizes, a.Keys, a.Cpus, a.Memory, a.Gpus = a.KeySizes[:0], a.Keys[:0], a.Cpus[:0], a.Memory[:0], a.Gpus[:0]
	jobs.attributes = a
	for i := range jobs.count {
		err := t.appendAttributes(a, inputs[i])
		switch {
		case err == nil:
		case i == 0:
			jobs.discard()
			return prepared{count: 1, err: err}
		default:
			// The bad job is taken alone, by the next call.
			jobs.count, jobs.inputs = i, jobs.inputs.Cut(i)
			return jobs
		}
	}
	return jobs
}

func (t *Task[In, Out]) hasAttributes() bool {
	return t.keyBy != nil || t.needsBy != nil || t.plan.perKey
}

var errNoKeys = errors.New("ConcurrencyPerKey, RatePerKey and Sticky need keys; call KeyBy on the task")

// appendAttributes adds one job's attributes to a. On an error it adds nothing.
func (t *Task[In, Out]) appendAttributes(a *pb.Attributes, in In) error {
	var key string
	if t.keyBy != nil {
		key = t.keyBy(in)
	} else if t.plan.perKey {
		return errNoKeys
	}
	if len(key) > attrs.MaxKey {
		return fmt.Errorf("the job's key has %d bytes, and the limit is %d", len(key), attrs.MaxKey)
	}
	if t.needsBy != nil {
		needs := t.needsBy(in)
		if needs.CPUs < 0 || needs.Memory < 0 || needs.GPUs < 0 {
			return fmt.Errorf("the job's needs, %+v, are negative", needs)
		}
		a.Cpus = append(a.Cpus, count(needs.CPUs))
		a.Memory = append(a.Memory, needs.Memory)
		a.Gpus = append(a.Gpus, count(needs.GPUs))
	}
	if t.keyBy != nil {
		a.KeySizes = append(a.KeySizes, uint32(len(key)))
		a.Keys = append(a.Keys, key...)
	}
	return nil
}
