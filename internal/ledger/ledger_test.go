package ledger

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

// pair returns two mappings of one ledger.
func pair(t interface {
	Fatal(...any)
	Cleanup(func())
},
) (boss, worker *Ledger) {
	boss, file, err := Create()
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	worker, err = Open(file)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = boss.Close(), worker.Close() })
	return boss, worker
}

func TestEachJobIsEitherClaimedOrTakenBack(t *testing.T) {
	const batches, size = 20_000, 8
	boss, worker := pair(t)
	var claimed atomic.Uint64
	sent, done := make(chan uint64), make(chan struct{})
	go func() {
		defer close(done)
		for first := range sent {
			for n := first; n < first+size; n++ {
				if worker.Claim(n, 1) {
					claimed.Add(1)
				}
			}
		}
	}()
	var takenBack uint64
	for first := uint64(0); first < batches*size; first += size {
		sent <- first
		for range first % 1000 {
			boss.Progress()
		}
		next, _ := boss.TakeBack(first + size)
		takenBack += first + size - next
	}
	close(sent)
	<-done
	if claimed.Load()+takenBack != batches*size {
		t.Errorf("%d were claimed and %d taken back, of %d", claimed.Load(), takenBack, batches*size)
	}
}

func TestEachRecordArrivesOnceByStreamOrLedger(t *testing.T) {
	type message struct {
		position uint64
		records  []byte
	}
	rapid.Check(t, func(t *rapid.T) {
		boss, worker := pair(t)
		writer, reader := worker.Writer(), boss.Reader()
		var stream []message
		var written, read uint64
		body := func(n uint64, size int) []byte { return bytes.Repeat([]byte{byte(n)}, size) }
		accept := func(records []byte, err error) {
			for ; err == nil && len(records) > 0; read++ {
				var r Record
				records, err = r.Parse(records)
				if r.Number != read || !bytes.Equal(r.Body, body(read, int(r.Duration))) || string(r.Failure) != "f" {
					t.Fatalf("record %d came where %d was due, or is damaged", r.Number, read)
				}
			}
			if err != nil {
				t.Fatal(err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				size := rapid.IntRange(0, MaxRecord-1).Draw(t, "size")
				for range rapid.IntRange(1, 20).Draw(t, "records") {
					if writer.Append(&Record{Kind: Result, Number: written, Duration: time.Duration(size), Failure: []byte("f"), Body: body(written, size)}) {
						written++
					}
				}
			},
			"send": func(*rapid.T) {
				position, records := writer.Unsent()
				stream = append(stream, message{position, records})
			},
			"receive": func(*rapid.T) {
				if len(stream) > 0 {
					accept(reader.Accept(stream[0].position, bytes.Clone(stream[0].records)))
					stream = stream[1:]
				}
			},
			"look": func(*rapid.T) { accept(reader.Unread()) },
		})
		accept(reader.Unread())
		if read != written {
			t.Fatalf("%d of %d records arrived", read, written)
		}
	})
}

// Whatever a wild handler leaves in the ledger, reading it stays within bounds.
func FuzzWildWrites(f *testing.F) {
	boss, worker := pair(f)
	worker.Writer().Append(&Record{Kind: Stdout, Body: []byte("text")})
	f.Add(uint64(35), bytes.Clone(worker.outbox[:35]))
	f.Add(uint64(OutboxSize+1), []byte{})
	f.Fuzz(func(t *testing.T, head uint64, outbox []byte) {
		worker.head.Store(head)
		clear(worker.outbox)
		copy(worker.outbox, outbox)
		records, err := boss.Reader().Unread()
		size := 0
		for err == nil && len(records) > 0 {
			var r Record
			records, err = r.Parse(records)
			size += r.size()
		}
		if !errors.Is(err, ErrCorrupt) && (err != nil || uint64(size) != head) {
			t.Fatalf("of %d bytes, %d were read: %v", head, size, err)
		}
	})
}
