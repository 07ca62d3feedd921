// Package attrs handles the optional columns that give each job of a batch
// attributes of its own. A nil *pb.Attributes stands for jobs that have none.
package attrs

import (
	"slices"

	"github.com/bossworker/bossworker/internal/wire"
	pb "github.com/bossworker/bossworker/proto"
)

// MaxKey is the most bytes in a job's key.
const MaxKey = 4 << 10

// Valid reports whether attributes from another process fit a batch of count jobs.
func Valid(a *pb.Attributes, count int) bool {
	if a == nil {
		return true
	}
	for _, entries := range []int{len(a.KeySizes), len(a.Cpus), len(a.Memory), len(a.Gpus), len(a.NotBeforeNs)} {
		if entries != 0 && entries != count {
			return false
		}
	}
	negative := func(bytes int64) bool { return bytes < 0 }
	return wire.Total(a.KeySizes) == len(a.Keys) && !slices.ContainsFunc(a.Memory, negative)
}

// Cut returns the attributes of the jobs from one position up to, and not
// including, another. It shares memory with a.
func Cut(a *pb.Attributes, from, to int) *pb.Attributes {
	if a == nil {
		return nil
	}
	part := &pb.Attributes{
		KeySizes: CutColumn(a.KeySizes, from, to), Cpus: CutColumn(a.Cpus, from, to), Memory: CutColumn(a.Memory, from, to),
		Gpus: CutColumn(a.Gpus, from, to), NotBeforeNs: CutColumn(a.NotBeforeNs, from, to),
	}
	if len(a.KeySizes) > 0 {
		start := wire.Total(a.KeySizes[:from])
		part.Keys = CutColumn(a.Keys, start, start+wire.Total(part.KeySizes))
	}
	return part
}

// Append returns the attributes of a batch of count jobs followed by a batch of
// added jobs. Like the built-in append, it may change a.
func Append(a *pb.Attributes, count int, more *pb.Attributes, added int) *pb.Attributes {
	if a == nil && more == nil {
		return nil
	}
	if a == nil {
		a = new(pb.Attributes)
	}
	a.KeySizes = extend(a.KeySizes, count, more.GetKeySizes(), added)
	a.Keys = append(a.Keys, more.GetKeys()...)
	a.Cpus = extend(a.Cpus, count, more.GetCpus(), added)
	a.Memory = extend(a.Memory, count, more.GetMemory(), added)
	a.Gpus = extend(a.Gpus, count, more.GetGpus(), added)
	a.NotBeforeNs = extend(a.NotBeforeNs, count, more.GetNotBeforeNs(), added)
	return a
}

// At returns a job's entry in a column, which is zero if the column is empty.
func At[T uint32 | int64](column []T, position int) T {
	if len(column) == 0 {
		return 0
	}
	return column[position]
}

// CutColumn is Cut for one column, which may be empty.
func CutColumn[T byte | uint32 | int64](column []T, from, to int) []T {
	if len(column) == 0 {
		return nil
	}
	return column[from:to:to]
}

// extend joins two columns. If only one of them is empty, it stands for zeros.
func extend[T uint32 | int64](column []T, count int, more []T, added int) []T {
	if len(column) == 0 && len(more) == 0 {
		return nil
	}
	column = append(column, make([]T, count-len(column))...)
	column = append(column, more...)
	return append(column, make([]T, added-len(more))...)
}
