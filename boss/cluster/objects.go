package cluster

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/bossworker/bossworker/boss/cluster/internal/stream"
	"github.com/bossworker/bossworker/internal/span"
)

// Format 1 kept large values in a JetStream object store. Each name says when the
// object may go: inputs with their submission, results at a time.
const (
	inputObjectPrefix  = "input."  // FIRST.FROM-TO: the chunk's first job, and the submission
	resultObjectPrefix = "result." // RANDOM.SECONDS
)

// An objectStore reads and removes the objects of format 1. It writes none. It uses
// plain reads, where the client library would use a consumer and take no heed of the
// limit on bytes in flight.
type objectStore struct {
	stream *stream.Stream // nil for a queue that never had format 1
	bucket string
}

// An object is the description of one. Its data is the records of one subject, in order.
type object struct {
	Name string `json:"name"`
	NUID string `json:"nuid"`
	Size int    `json:"size"`
}

func inputObject(submission, chunk span.Span) string {
	return fmt.Sprintf("%s%d.%s", inputObjectPrefix, chunk.From, spanName(submission))
}

// expiry returns when the object of some results may go, or false for any other object.
func (o object) expiry() (time.Time, bool) {
	seconds, err := strconv.ParseInt(tokenFromEnd(o.Name, 0), 10, 64)
	return time.Unix(seconds, 0), err == nil && strings.HasPrefix(o.Name, resultObjectPrefix)
}

func (s *objectStore) dataSubject(nuid string) string { return "$O." + s.bucket + ".C." + nuid }

func (s *objectStore) descriptionSubject(name string) string {
	return "$O." + s.bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(name))
}

func objectIn(record *stream.Record) (o object, err error) {
	if err := json.Unmarshal(record.Data, &o); err != nil || o.Size < 0 || o.Size > maxBlobSize {
		return o, damaged(record.Subject)
	}
	return o, nil
}

// describe returns an object, or errMissing.
func (s *objectStore) describe(ctx context.Context, name string) (object, error) {
	if s.stream == nil {
		return object{}, errMissing
	}
	record, err := s.stream.Last(ctx, s.descriptionSubject(name))
	if record == nil {
		return object{}, cmp.Or(err, errMissing)
	}
	return objectIn(record)
}

// get returns an object's data, or errMissing.
func (s *objectStore) get(ctx context.Context, name string) ([]byte, error) {
	o, err := s.describe(ctx, name)
	if err != nil {
		return nil, err
	}
	data := make([]byte, 0, o.Size)
	for seq := uint64(0); len(data) < o.Size; {
		record, err := s.stream.Next(ctx, s.dataSubject(o.NUID), seq)
		if record == nil {
			return nil, cmp.Or(err, errMissing)
		}
		data, seq = append(data, record.Data...), record.Seq
	}
	return data, nil
}

func (s *objectStore) remove(ctx context.Context, o object) error {
	if err := s.stream.Purge(ctx, s.dataSubject(o.NUID), 0); err != nil {
		return err
	}
	return s.stream.Purge(ctx, s.descriptionSubject(o.Name), 0)
}

func (s *objectStore) size(ctx context.Context) (int64, error) {
	if s.stream == nil {
		return 0, nil
	}
	listing, err := s.stream.List(ctx, "")
	return listing.Bytes, err
}

// sweep removes the objects that are spent. With the last goes the data of any that
// was never finished.
func (s *objectStore) sweep(ctx context.Context, spent func(o object, now time.Time) (bool, error)) error {
	if s.stream == nil {
		return nil
	}
	listing, err := s.stream.List(ctx, "$O."+s.bucket+".M.*")
	if err != nil || listing.Bytes == 0 {
		return err
	}
	if len(listing.Subjects) == 0 {
		return s.stream.Purge(ctx, s.dataSubject("*"), listing.LastSeq+1)
	}
	return s.stream.ReadAll(ctx, listing.Subjects, func(record *stream.Record) error {
		if record == nil {
			return nil
		}
		o, err := objectIn(record)
		if err != nil {
			return err
		}
		gone, err := spent(o, listing.Now)
		if !gone {
			return err
		}
		return s.remove(ctx, o)
	})
}
