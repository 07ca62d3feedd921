package queue

import (
	"bytes"
	"errors"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/protobuf/proto"

	"github.com/bossworker/bossworker/internal/attrs"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// Feasible returns those jobs of a run, with its spec and attributes, that a boss
// with the given abilities could ever run.
func Feasible(r *pb.Run, abilities *pb.Abilities) (ids span.Set) {
	if abilities != nil && missingTask(r, abilities) != "" {
		return nil
	}
	if abilities == nil || r.Attributes == nil {
		return span.Set{span.Of(r)}
	}
	for i := range int(r.Count) {
		cpus, memory, gpus := attrs.At(r.Attributes.Cpus, i), attrs.At(r.Attributes.Memory, i), attrs.At(r.Attributes.Gpus, i)
		if cpus <= max(abilities.Cpus, 1) && gpus <= abilities.Gpus && (abilities.Memory == 0 || memory <= abilities.Memory) {
			ids.Add(span.One(r.Id + uint64(i)))
		}
	}
	return ids
}

// missingTask returns a task of the run's steps that a boss lacks, or "".
func missingTask(r *pb.Run, abilities *pb.Abilities) string {
	for _, step := range r.Spec.Steps {
		if !slices.Contains(abilities.Tasks, step.Task) {
			return step.Task
		}
	}
	return ""
}

// Fitting returns how many jobs with inputs of the given sizes to lease, if each also
// gets a secret of some size: the first, and as many more as fit into room bytes.
func Fitting(sizes []uint32, secret int, room uint64) int {
	var total uint64
	for i, size := range sizes {
		total += uint64(size) + uint64(secret)
		if total > room && i > 0 {
			return i
		}
	}
	return len(sizes)
}

// Runnable returns leased jobs as their boss gets them: with their own priority in
// every step, and the secret's entries in their inputs. The run must have its spec,
// attributes and inputs.
func Runnable(leased *pb.Run, secret []byte) (*pb.Run, error) {
	r := span.Copy(leased)
	if r.Schedule != nil && r.Schedule.Priority != nil {
		r.Spec = proto.CloneOf(r.Spec)
		for _, step := range r.Spec.Steps {
			step.Priority = *r.Schedule.Priority
		}
	}
	if len(secret) == 0 || FirstStep(r) > 0 {
		return r, nil
	}
	var err error
	r.Inputs, err = addEntries(r.Inputs, secret)
	return r, err
}

// addEntries returns msgpack maps that each have the entries of another after their own.
func addEntries(maps *pb.Values, other []byte) (*pb.Values, error) {
	added, addedBody, err := splitMap(other)
	if err != nil {
		return nil, err
	}
	joined := bytes.NewBuffer(make([]byte, 0, len(maps.Data)+len(maps.Sizes)*(len(other)+4)))
	encoder := msgpack.NewEncoder(joined)
	sizes := make([]uint32, len(maps.Sizes))
	rest := maps.Data
	for i, size := range maps.Sizes {
		own, ownBody, err := splitMap(rest[:size])
		if err != nil {
			return nil, err
		}
		rest = rest[size:]
		start := joined.Len()
		_ = encoder.EncodeMapLen(own + added) // a buffer takes every write
		joined.Write(ownBody)
		joined.Write(addedBody)
		sizes[i] = uint32(joined.Len() - start)
	}
	return &pb.Values{Sizes: sizes, Data: joined.Bytes()}, nil
}

var errNotMap = errors.New("it is not a map")

// splitMap returns the number of entries in a msgpack map, and their bytes. It reads
// only the header.
func splitMap(value []byte) (entries int, body []byte, err error) {
	reader := bytes.NewReader(value)
	entries, err = msgpack.NewDecoder(reader).DecodeMapLen()
	if err != nil || entries < 0 {
		return 0, nil, errNotMap
	}
	return entries, value[len(value)-reader.Len():], nil
}
