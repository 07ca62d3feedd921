package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/internal/span"
)

const (
	blobPieceSize = 256 << 10
	// So many pieces of one blob are on their way at a time.
	blobWindow = 8
	// This is more than an input and its result.
	maxBlobSize = 1 << 31
)

// A blob's name says when it may go: an input when the jobs that it names have ended,
// and results when they expire.
const (
	inputBlob  = "in"
	resultBlob = "result"
)

var errMissing = errors.New("the value is missing")

// A blobStore keeps values that are too large for a record, as pieces in the same
// stream, so that one limit holds for all. A blob is written before the record that
// names it, is never changed, and its name is never used again. Its first piece
// begins with its size.
type blobStore struct {
	conn  *connection
	space *space
}

func blobName(use, random string, ids span.Span) string {
	return use + "." + random + "." + spanName(ids)
}

func (s *blobStore) subject(name, piece string) string {
	return s.conn.subjects.prefix + blobKind + "." + name + "." + piece
}

// put stores a blob, which expires unless ttl is 0. The caller has reserved room.
func (s *blobStore) put(ctx context.Context, name string, data []byte, ttl time.Duration) error {
	pieces := slices.Collect(slices.Chunk(data, blobPieceSize))
	pieces[0] = append(binary.AppendUvarint(nil, uint64(len(data))), pieces[0]...)
	for done := 0; done < len(pieces); done += blobWindow {
		errs := make([]error, min(blobWindow, len(pieces)-done))
		stream.Concurrently(len(errs), func(i int) {
			piece := stream.Write{Subject: s.subject(name, strconv.Itoa(done+i)), Data: pieces[done+i], TTL: ttl}
			errs[i] = s.conn.jobs.Store(ctx, piece)
		})
		if err := cmp.Or(errs...); err != nil {
			return err
		}
	}
	s.space.wrote(len(data))
	return nil
}

// get returns a blob, or errMissing.
func (s *blobStore) get(ctx context.Context, name string) ([]byte, error) {
	first, err := s.conn.jobs.Last(ctx, s.subject(name, "0"))
	if first == nil {
		return nil, cmp.Or(err, errMissing)
	}
	size, n := binary.Uvarint(first.Data)
	if n <= 0 || size > maxBlobSize {
		return nil, damaged(first.Subject)
	}
	data := append(make([]byte, 0, size), first.Data[n:]...)
	var subjects []string
	for piece := 1; uint64(piece)*blobPieceSize < size; piece++ {
		subjects = append(subjects, s.subject(name, strconv.Itoa(piece)))
	}
	err = s.conn.jobs.ReadAll(ctx, subjects, func(piece *stream.Record) error {
		if piece == nil {
			return errMissing
		}
		data = append(data, piece.Data...)
		return nil
	})
	if err == nil && uint64(len(data)) != size {
		err = damaged(first.Subject)
	}
	return data, err
}

func (s *blobStore) remove(ctx context.Context, name string) error {
	return s.conn.jobs.Purge(ctx, s.subject(name, "*"), 0)
}

// getNamed gets a value that the record with a subject and sequence number names. It
// fails with stream.ErrConflict if that record has been replaced or has expired, since
// the value may have gone with it.
func getNamed(ctx context.Context, conn *connection, subject string, seq uint64, get func() ([]byte, error)) ([]byte, error) {
	// A server that has just ceased to be the leader may lack it, but not for long.
	const tries = 3
	for range tries {
		data, err := get()
		if !errors.Is(err, errMissing) {
			return data, err
		}
		record, err := conn.jobs.Last(ctx, subject)
		if err != nil {
			return nil, err
		}
		if record == nil || record.Seq != seq {
			return nil, stream.ErrConflict
		}
		if err := stream.Sleep(ctx, conn.options.requestTimeout()); err != nil {
			return nil, err
		}
	}
	return nil, damaged(subject)
}
