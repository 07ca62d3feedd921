package ledger

// A Writer is the worker's end of the outbox. It is for one goroutine at a time.
type Writer struct {
	ledger     *Ledger
	head, sent uint64
}

// Writer returns the worker's end of the outbox. Call it once.
func (l *Ledger) Writer() *Writer { return &Writer{ledger: l} }

// Append adds a record, which from then on survives the worker. It returns
// false if the outbox is too full.
func (w *Writer) Append(r *Record) bool {
	size := uint64(r.size())
	if w.head+size-w.ledger.tail.Load() > OutboxSize {
		return false
	}
	if room := w.ledger.outbox[w.head%OutboxSize:]; size <= uint64(len(room)) {
		r.put(room)
	} else {
		whole := make([]byte, size)
		r.put(whole)
		copy(w.ledger.outbox, whole[copy(room, whole):])
	}
	w.head += size
	w.ledger.head.Store(w.head)
	return true
}

// Backlog returns how many bytes have been added since the last Unsent.
func (w *Writer) Backlog() int { return int(w.head - w.sent) }

// Unsent returns the records that have not yet gone to the boss, and their
// position. They may be the outbox's own memory, which changes only once the boss
// has accepted them, and then has no use for them.
func (w *Writer) Unsent() (position uint64, records []byte) {
	position = min(max(w.sent, w.ledger.tail.Load()), w.head)
	w.sent = w.head
	if at, size := position%OutboxSize, w.head-position; at+size <= OutboxSize {
		return position, w.ledger.outbox[at : at+size : at+size]
	}
	return position, w.ledger.copyOut(position, w.head)
}

// A Reader is the boss's end of the outbox. It gives out each byte once, whether
// that came first by the stream or through the ledger.
type Reader struct {
	ledger *Ledger
	tail   uint64
}

// Reader returns the boss's end of the outbox. Call it once.
func (l *Ledger) Reader() *Reader { return &Reader{ledger: l} }

// Unread returns the new records in the ledger.
func (r *Reader) Unread() ([]byte, error) {
	head := r.ledger.head.Load()
	if head-r.tail > OutboxSize {
		return nil, ErrCorrupt
	}
	return r.Accept(r.tail, r.ledger.copyOut(r.tail, head))
}

// Accept returns the new ones among records that came by the stream.
func (r *Reader) Accept(position uint64, records []byte) ([]byte, error) {
	if position > r.tail {
		return nil, ErrCorrupt
	}
	records = records[min(r.tail-position, uint64(len(records))):]
	r.tail += uint64(len(records))
	r.ledger.tail.Store(r.tail)
	return records, nil
}
