package stream

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A Record is one message of a stream.
type Record struct {
	Subject string
	Seq     uint64
	Time    time.Time // by the server's clock
	Data    []byte
	TTL     time.Duration // counted from Time; 0 if it does not expire
}

// Last returns the latest record of a subject, or nil. All reads go to the stream's
// leader: a replica or a consumer may lag, and would deny a job that was just accepted.
func (s *Stream) Last(ctx context.Context, subject string) (*Record, error) {
	return s.read(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.bulk.GetLastMsgForSubject(ctx, subject)
	})
}

// LastUrgent is Last for a small record on which a lease depends. It waits for no other read.
func (s *Stream) LastUrgent(ctx context.Context, subject string) (*Record, error) {
	return recordOf(retry(ctx, s.client, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.control.GetLastMsgForSubject(ctx, subject)
	}))
}

// Next returns the first record of a subject that comes after seq, or nil.
func (s *Stream) Next(ctx context.Context, subject string, seq uint64) (*Record, error) {
	return s.read(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return s.bulk.GetMsg(ctx, seq+1, jetstream.WithGetMsgSubject(subject))
	})
}

// ReadAll visits the latest record of each subject in order, with nil where there is none.
func (s *Stream) ReadAll(ctx context.Context, subjects []string, visit func(*Record) error) error {
	// The first few show the limiter how large these records are.
	for n := 4; len(subjects) > 0; n = min(4*n, maxReads) {
		n = min(n, len(subjects))
		records, errs := make([]*Record, n), make([]error, n)
		Concurrently(n, func(i int) { records[i], errs[i] = s.Last(ctx, subjects[i]) })
		for i, record := range records {
			if errs[i] != nil {
				return errs[i]
			}
			if err := visit(record); err != nil {
				return err
			}
		}
		subjects = subjects[n:]
	}
	return nil
}

// Concurrently calls fn with the numbers below n, all at once, and waits for them.
func Concurrently(n int, fn func(i int)) {
	var calls sync.WaitGroup
	for i := 1; i < n; i++ {
		calls.Go(func() { fn(i) })
	}
	if n > 0 {
		fn(0)
	}
	calls.Wait()
}

func (s *Stream) read(ctx context.Context, get func(context.Context) (*jetstream.RawStreamMsg, error)) (*Record, error) {
	c := s.client
	return recordOf(retryUntimed(ctx, c, func(ctx context.Context, timeout time.Duration) (*jetstream.RawStreamMsg, error) {
		if err := c.reads.acquire(ctx); err != nil {
			return nil, err
		}
		m, err := whileReceiving(ctx, c, timeout, get)
		if err != nil {
			c.reads.release(0)
			return nil, err
		}
		c.reads.release(len(m.Data))
		return m, nil
	}))
}

// whileReceiving makes a request on the bulk connection. It extends the timeout while
// much data arrives, since the answer may be behind that, and asking again would only
// add to it.
func whileReceiving[T any](ctx context.Context, c *Client, timeout time.Duration, request func(context.Context) (T, error)) (T, error) {
	const maxPeriods, muchData = 8, 64 << 10
	ctx, cancel := context.WithTimeout(ctx, maxPeriods*timeout)
	defer cancel()
	received := c.bulk.Conn().Stats().InBytes
	watch := time.AfterFunc(timeout, func() {
		for ctx.Err() == nil {
			before := received
			received = c.bulk.Conn().Stats().InBytes
			if received-before < muchData {
				cancel()
			}
			_ = Sleep(ctx, timeout) // the loop's condition sees its error
		}
	})
	defer watch.Stop()
	answer, err := request(ctx)
	if errors.Is(err, context.Canceled) {
		err = context.DeadlineExceeded // if it was the caller's context, retry says so
	}
	return answer, err
}

func recordOf(m *jetstream.RawStreamMsg, err error) (*Record, error) {
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	ttl, _ := time.ParseDuration(m.Header.Get(jetstream.MsgTTLHeader) + "s") // 0 without the header
	return &Record{Subject: m.Subject, Seq: m.Sequence, Time: m.Time, Data: m.Data, TTL: ttl}, nil
}

const (
	maxReads     = 32
	maxReadBytes = 2 << 20
	// The size of a large answer is remembered for so long.
	sizeMemory = 2 * time.Second
)

// A readLimiter bounds the bytes that reads have in flight, over all of a client's
// requests. A record's size is not known beforehand, so each read counts as the
// largest of late. Reads get their turns in order.
type readLimiter struct {
	mu        sync.Mutex
	active    int
	waiting   []chan struct{}
	largest   int
	largestAt time.Time
}

func (l *readLimiter) acquire(ctx context.Context) error {
	turn := make(chan struct{})
	l.mu.Lock()
	l.waiting = append(l.waiting, turn)
	l.admit()
	l.mu.Unlock()
	select {
	case <-turn:
		return nil
	case <-ctx.Done():
		go func() {
			<-turn
			l.release(0)
		}()
		return ctx.Err()
	}
}

// release ends a read that brought so many bytes.
func (l *readLimiter) release(size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.active--
	if size > l.largest/2 {
		l.largest, l.largestAt = max(size, l.largest), time.Now()
	} else if time.Since(l.largestAt) > sizeMemory {
		l.largest = size
	}
	l.admit()
}

func (l *readLimiter) admit() {
	for len(l.waiting) > 0 && l.active < maxReads && l.active*l.largest < maxReadBytes {
		close(l.waiting[0])
		l.waiting = l.waiting[1:]
		l.active++
	}
}
