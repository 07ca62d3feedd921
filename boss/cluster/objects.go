package cluster

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/bossworker/bossworker/internal/span"
)

// The object store holds what is too large for the stream. Each name says when
// the object may go: inputs with their submission, results at a time.
const (
	inputPrefix  = "input."  // FIRST.FROM-TO: the chunk's first job, and the submission
	resultPrefix = "result." // RANDOM.SECONDS
)

type objects struct {
	jetstream.ObjectStore
	bucket string
	stream jetstream.Stream
}

func inputObject(submission, chunk span.Span) string {
	return fmt.Sprintf("%s%d.%s", inputPrefix, chunk.From, spanName(submission))
}

func resultObject(expires time.Time) string {
	return fmt.Sprintf("%s%s.%d", resultPrefix, randomName(), expires.Unix()+1)
}

func (q *queue) provideObjects(ctx context.Context, bucket string) (err error) {
	q.objects, err = persist(ctx, q, func(ctx context.Context) (o objects, err error) {
		o.bucket = bucket
		if o.ObjectStore, err = q.js.ObjectStore(ctx, bucket); errors.Is(err, jetstream.ErrBucketNotFound) {
			err = replicated(func(replicas int) (err error) {
				o.ObjectStore, err = q.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Replicas: replicas})
				return err
			})
		}
		if err == nil {
			o.stream, err = q.js.Stream(ctx, "OBJ_"+bucket)
		}
		return o, err
	})
	return err
}

// transfer repeats the moving of an object, giving it twice the time after each
// try that ran out. Size is its size as far as that is known.
func (q *queue) transfer(ctx context.Context, size func() int, move func(context.Context) error) error {
	const slowest = 4 << 20 // bytes a second
	usual := func() time.Duration { return q.requestTime() + time.Duration(size()/slowest)*time.Second }
	for began, timeouts := time.Now(), 0; ; {
		attempt, cancel := q.bound(ctx, usual()<<timeouts)
		err := move(attempt)
		if attempt.Err() != nil {
			timeouts++
		}
		cancel()
		if err == nil || !passing(err) || time.Since(began) > q.patience()+4*usual() || q.ctx.Err() != nil || sleep(ctx, retryPause) != nil {
			return err
		}
	}
}

func (q *queue) putObject(ctx context.Context, meta jetstream.ObjectMeta, data []byte) error {
	err := q.transfer(ctx, func() int { return len(data) }, func(ctx context.Context) error {
		_, err := q.objects.Put(ctx, meta, &pacedReader{bytes.NewReader(data), func() error { return q.awaitIntake(ctx) }, 0})
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot put %d bytes into the object store: %w", len(data), err)
	}
	return nil
}

// A pacedReader calls wait now and then. The library sends as fast as it can read,
// and a server drops what is more than 128 MiB ahead of its disk.
type pacedReader struct {
	reader io.Reader
	wait   func() error
	ahead  int
}

func (r *pacedReader) Read(p []byte) (int, error) {
	if r.ahead += len(p); r.ahead > 8<<20 {
		r.ahead = 0
		if err := r.wait(); err != nil {
			return 0, err
		}
	}
	return r.reader.Read(p)
}

// awaitIntake returns when the object store has come to all that was sent to it,
// by sending a message that it must refuse.
func (q *queue) awaitIntake(ctx context.Context) error {
	m := &nats.Msg{Subject: q.objects.subject("C", "none"), Header: nats.Header{jetstream.ExpectedStreamHeader: {"none"}}}
	_, err := q.conn.RequestMsgWithContext(ctx, m)
	return err
}

// getObject reads an object that a record names. It fails with errConflict if that
// record has been replaced or has expired, since the object may have gone with it.
func (q *queue) getObject(ctx context.Context, name, subject string, seq uint64) ([]byte, error) {
	var data bytes.Buffer
	outdated := false
	err := q.transfer(ctx, data.Cap, func(ctx context.Context) (err error) {
		// A replica that lags says "not found" too, which passes.
		if err = q.objects.read(ctx, name, &data); err != nil {
			m, unknown := q.last(ctx, q.stream, subject)
			if outdated = unknown == nil && (m == nil || m.Sequence > seq); outdated {
				return nil
			}
		}
		return err
	})
	if outdated {
		return nil, errConflict
	} else if err != nil {
		return nil, fmt.Errorf("cannot get %s from the object store: %w", name, err)
	}
	return data.Bytes(), nil
}

// read is the library's GetBytes, whose buffer would grow to several times the size.
func (o objects) read(ctx context.Context, name string, into *bytes.Buffer) error {
	object, err := o.Get(ctx, name)
	if err != nil {
		return err
	}
	defer object.Close()
	info, err := object.Info()
	if err != nil {
		return err
	}
	const largest = 1 << 30 // more than an input and its result
	into.Reset()
	into.Grow(int(min(info.Size, largest)) + bytes.MinRead)
	_, err = into.ReadFrom(object)
	return err
}

// describeObject returns nil if there is no such object.
func (q *queue) describeObject(ctx context.Context, name string) (*jetstream.ObjectInfo, error) {
	return persist(ctx, q, func(ctx context.Context) (*jetstream.ObjectInfo, error) {
		info, err := q.objects.GetInfo(ctx, name)
		if errors.Is(err, jetstream.ErrObjectNotFound) {
			return nil, nil
		}
		return info, err
	})
}

// eraseObject is the library's Delete, without the marker that would stay for ever.
func (q *queue) eraseObject(ctx context.Context, info *jetstream.ObjectInfo) error {
	o := q.objects
	if err := q.purge(ctx, o.stream, o.subject("C", info.NUID)); err != nil {
		return err
	}
	return q.purge(ctx, o.stream, o.description(info))
}

// subject is that of an object's chunks (C) or of its description (M).
func (o objects) subject(kind, name string) string { return "$O." + o.bucket + "." + kind + "." + name }

func (o objects) description(info *jetstream.ObjectInfo) string {
	return o.subject("M", base64.URLEncoding.EncodeToString([]byte(info.Name)))
}
