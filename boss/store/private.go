package store

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

func (s *store) privatePath(batch uint64) string {
	return filepath.Join(s.Dir, privateDir, strconv.FormatUint(batch, 10))
}

func (s *store) writePrivate(batch uint64, inputs []byte) error {
	file, err := os.OpenFile(s.privatePath(batch), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(inputs)
	return errors.Join(err, file.Sync(), file.Close(), syncDir(filepath.Join(s.Dir, privateDir)))
}

// removePrivate leaves a file that will not go to the next start's housekeeping.
func (s *store) removePrivate(batch uint64) { _ = os.Remove(s.privatePath(batch)) }

// extent returns the sizes of some of a batch's inputs, and where they begin.
func extent(batch *pb.Run, ids span.Span) (sizes []uint32, offset int64) {
	all := batch.Inputs.Sizes
	return all[ids.From-batch.Id : ids.To-batch.Id], int64(span.Size(all[:ids.From-batch.Id]))
}

// inputs returns some of a batch's inputs, private or not.
func (s *store) inputs(batch *pb.Run, ids span.Span) (*pb.Values, error) {
	if !batch.Spec.Private {
		return span.Cut(batch, ids).Inputs, nil
	}
	file, err := os.Open(s.privatePath(batch.Id))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sizes, offset := extent(batch, ids)
	values := &pb.Values{Sizes: sizes, Data: make([]byte, span.Size(sizes))}
	_, err = file.ReadAt(values.Data, offset)
	return values, err
}

// blankPrivate overwrites the inputs of jobs that have ended before the rest of
// their batch. If that fails, they still go when the batch has ended.
func (s *store) blankPrivate(batch *pb.Run, ids span.Set) {
	file, err := os.OpenFile(s.privatePath(batch.Id), os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	for _, part := range ids {
		sizes, offset := extent(batch, part)
		_, _ = file.WriteAt(make([]byte, span.Size(sizes)), offset)
	}
}
