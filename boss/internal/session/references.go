package session

import (
	"errors"

	"github.com/bossworker/bossworker/internal/shm"
	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// retain takes over an input that is in shared memory, until the scheduler releases it.
func (s *Session) retain(inputs wire.Batch) error {
	if !shm.IsReference(inputs.Data) {
		return nil
	}
	if inputs.Len() != 1 || s.Client.Forwarder != nil {
		return errors.New("a reference to shared memory is not alone in its batch, or was sent to a cluster")
	}
	id, err := shm.Retain(inputs.Data)
	if err == nil {
		s.Send(0, func(m *pb.SessionResponse) { m.Retained = append(m.Retained, id) })
	}
	return err
}

// Inline prepares results for a sink that cannot read shared memory. If outputs is a
// reference, it releases that, changes r to match, and returns the value itself.
func Inline(r *pb.Results, outputs []byte) []byte {
	if !shm.IsReference(outputs) {
		return outputs
	}
	defer shm.Release(outputs)
	value, err := shm.Inline(outputs)
	if err != nil && r.Failure == nil {
		r.Failure = &pb.Failure{Status: pb.Status_STATUS_FAILED, Message: []byte("returning the output: " + err.Error())}
	}
	r.Sizes = []uint32{uint32(len(value))}
	return value
}
