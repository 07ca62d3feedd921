package wire

import "sync"

// A message takes nothing more once it holds this many bytes.
const messageSize = 512 << 10

// A Sender feeds a stream without ever blocking its callers. Batches form by
// themselves: what is added while one message is being sent goes into the next,
// and a lone item leaves at once.
type Sender[M any] struct {
	mu      sync.Mutex
	wake    sync.Cond
	queue   []*M
	size    int // of the last message in queue
	backlog int // of all of them
	closed  bool
}

// NewSender returns a sender that collects items until Run is called.
func NewSender[M any]() *Sender[M] {
	s := new(Sender[M])
	s.wake.L = &s.mu
	return s
}

// Add lets fill put an item of about the given size into the next message. It
// returns how many bytes are now waiting to be sent.
func (s *Sender[M]) Add(size int, fill func(*M)) (backlog int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0
	}
	if len(s.queue) == 0 || s.size >= messageSize {
		s.queue, s.size = append(s.queue, new(M)), 0
		s.wake.Signal()
	}
	fill(s.queue[len(s.queue)-1])
	s.size += size
	s.backlog += size
	return s.backlog
}

// Backlog returns how many bytes are waiting to be sent.
func (s *Sender[M]) Backlog() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog
}

// Close makes Run return once it has sent what is queued. Later items are dropped.
func (s *Sender[M]) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.wake.Signal()
}

// Run sends messages until the sender is closed or send fails.
func (s *Sender[M]) Run(send func(*M) error) error {
	defer s.Close()
	var messages []*M
	for {
		messages = s.take(messages[:0])
		if len(messages) == 0 {
			return nil
		}
		for i, m := range messages {
			messages[i] = nil
			if err := send(m); err != nil {
				return err
			}
		}
	}
}

// take waits for messages, and leaves spare in their place.
func (s *Sender[M]) take(spare []*M) []*M {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) == 0 && !s.closed {
		s.wake.Wait()
	}
	messages := s.queue
	s.queue, s.backlog = spare, 0
	return messages
}
