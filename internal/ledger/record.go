package ledger

import (
	"encoding/binary"
	"time"
)

// Kind says what a record holds.
type Kind uint8

// The kinds of record. Zero is none of them.
const (
	Result     Kind = iota + 1 // Body is the job's output, and Failure is empty if it was ok
	Stdout                     // Body is what the job wrote
	Stderr                     // likewise
	WantCredit                 // the job has written a window of output
	Log                        // Body is a log record for the pool's owner
	Usage                      // before a Result: Duration is the job's CPU time, and Body its peak memory in 8 bytes
	Returning                  // the handler has returned, and its output is being copied to shared memory
)

const (
	// MaxRecord is the most that Failure and Body may hold together.
	MaxRecord = 48 << 10

	// Number, start and duration (8 bytes each), the sizes of body (4) and
	// failure (2), and the kind; all little-endian.
	recordHeader = 31
)

// A Record is one entry of the outbox.
type Record struct {
	Kind            Kind
	Number          uint64
	Start, Duration time.Duration
	Failure, Body   []byte
}

func (r *Record) size() int { return recordHeader + len(r.Failure) + len(r.Body) }

// put writes the record to b, which has room for it.
func (r *Record) put(b []byte) {
	_ = b[recordHeader-1]
	binary.LittleEndian.PutUint64(b, r.Number)
	binary.LittleEndian.PutUint64(b[8:], uint64(r.Start))
	binary.LittleEndian.PutUint64(b[16:], uint64(r.Duration))
	binary.LittleEndian.PutUint32(b[24:], uint32(len(r.Body)))
	binary.LittleEndian.PutUint16(b[28:], uint16(len(r.Failure)))
	b[30] = byte(r.Kind)
	n := copy(b[recordHeader:], r.Failure)
	copy(b[recordHeader+n:], r.Body)
}

// Parse fills r from the front of b, and returns the rest of b.
func (r *Record) Parse(b []byte) ([]byte, error) {
	if len(b) < recordHeader {
		return nil, ErrCorrupt
	}
	r.Number = binary.LittleEndian.Uint64(b)
	r.Start = time.Duration(binary.LittleEndian.Uint64(b[8:]))
	r.Duration = time.Duration(binary.LittleEndian.Uint64(b[16:]))
	r.Kind = Kind(b[30])
	body := recordHeader + int(binary.LittleEndian.Uint16(b[28:]))
	end := body + int(binary.LittleEndian.Uint32(b[24:]))
	if end > len(b) || r.Kind < Result || r.Kind > Returning || r.Start < 0 || r.Duration < 0 {
		return nil, ErrCorrupt
	}
	r.Failure, r.Body = b[recordHeader:body], b[body:end:end]
	return b[end:], nil
}
