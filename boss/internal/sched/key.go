package sched

import (
	"hash/maphash"
	"slices"
	"time"

	pb "github.com/bossworker/bossworker/proto"
)

// A key is the state of those jobs of a task that have the same key. It exists
// only while some are under way or parked, or while its next start must wait.
//
// Keys are told apart by a 64-bit hash with a random seed. Two that collided would
// share their limits, which breaks none.
type key struct {
	hash uint64
	task *task

	// The most of its jobs that can be running: one for each holder, and one for
	// each shared or forwarded job.
	active  int
	holders []holder
	initial [2]holder // saves most keys an allocation

	waiting   waitList
	nextStart time.Duration
	timer     timer
	pace      pace
}

// A holder is a worker with jobs of a key that it runs one at a time.
type holder struct {
	worker *Worker
	jobs   int
}

func (s *Scheduler) hashKeys(a *pb.Attributes) []uint64 {
	if len(a.KeySizes) == 0 {
		return nil
	}
	hashes, rest := make([]uint64, len(a.KeySizes)), a.Keys
	for i, size := range a.KeySizes {
		if size > 0 {
			hashes[i] = max(maphash.Bytes(s.keySeed, rest[:size]), 1)
		}
		rest = rest[size:]
	}
	return hashes
}

// key returns the state of a key, and makes it if need be.
func (t *task) key(hash uint64) *key {
	k := t.keys[hash]
	if k == nil {
		k = &key{hash: hash, task: t}
		k.holders = k.initial[:0]
		t.keys[hash] = k
	}
	return k
}

// firstKey returns the state of the first job's key, or nil if there is none.
func (b *batch) firstKey() *key {
	if keys := b.keys(); keys != nil {
		return b.stage.task.keys[keys[0]]
	}
	return nil
}

// sticky reports whether the first job may run only on its key's worker.
func (b *batch) sticky() bool {
	return b.stage.options.Sticky && b.keys() != nil && b.keys()[0] != 0
}

// stickySlot returns the slot of the worker that runs a key's sticky jobs.
func (s *Scheduler) stickySlot(hash uint64) int {
	return int(hash%uint64(max(s.supervisor.size, 1))) + 1
}

func (k *key) holderOf(w *Worker) int {
	return slices.IndexFunc(k.holders, func(h holder) bool { return h.worker == w })
}

// full reports whether one more of a stage's jobs beside the others would be too many.
func (k *key) full(st *stage) bool {
	limit := int(st.task.concurrencyPerKey.limit)
	if st.options.Sticky {
		limit = 1
	}
	return limit > 0 && k.active >= limit
}

// keyAllows reports whether a job's key lets it go to w, which is nil for a job
// that is forwarded. Behind other jobs of its key, a job adds none that can be running.
func (s *Scheduler) keyAllows(st *stage, hash uint64, w *Worker) bool {
	if hash == 0 {
		return true
	}
	if st.options.Sticky && w.slot != s.stickySlot(hash) {
		return false
	}
	k := st.task.keys[hash]
	return k == nil || !k.full(st) || (!st.shared() && k.holderOf(w) >= 0 && !k.overLimit(st))
}

// overLimit reports whether a limit has been lowered below what is under way.
func (k *key) overLimit(st *stage) bool {
	return k.active > 1 && (st.options.Sticky || k.active > int(st.task.concurrencyPerKey.limit))
}

// keyWait returns the list in which the first job of b must wait for its key's
// time or turn, or nil.
func (s *Scheduler) keyWait(b *batch) *waitList {
	if k := b.firstKey(); k != nil && (s.now < k.nextStart || k.waiting.precedes(b)) {
		return &k.waiting
	}
	if b.sticky() {
		if list := s.stickyList(b); list.precedes(b) {
			return list
		}
	}
	return nil
}

func (s *Scheduler) stickyList(b *batch) *waitList {
	return &s.slot(s.stickySlot(b.keys()[0])).sticky
}

// countsKeys reports whether a stage's jobs must be counted toward their keys. With no
// limit, that only serves to find a pace after a first throttling, which is not worth
// several times the cost of a tiny job.
func (st *stage) countsKeys() bool {
	const tiny = 20 * time.Microsecond
	t := st.task
	limited := t.concurrencyPerKey.limit > 0 || t.ratePerKey.limit > 0 || st.options.Sticky || t.throttled
	return limited || st.window != nil || t.duration == 0 || t.duration > tiny
}

// acquireKeys counts the first jobs of a stage toward their keys, as going to w
// (nil for jobs that are forwarded). The first job must be allowed. It returns how
// many of the first n are, one after the other.
func (s *Scheduler) acquireKeys(st *stage, n int, w *Worker) int {
	keys := st.queue.front().keys()
	if keys == nil || !st.countsKeys() {
		return n
	}
	for i, hash := range keys[:n] {
		if hash == 0 {
			continue
		}
		if i > 0 && !s.mayFollow(st, hash, w) {
			return i
		}
		k := st.task.key(hash)
		k.count(w, st.shared(), 1)
		if k.paced() {
			s.spaceKey(k)
		}
	}
	return n
}

// mayFollow reports whether a job may be sent along with those before it.
func (s *Scheduler) mayFollow(st *stage, hash uint64, w *Worker) bool {
	if st.options.Sticky && len(s.slot(s.stickySlot(hash)).sticky.jobs) > 0 {
		return false
	}
	k := st.task.keys[hash]
	if k == nil {
		return !st.options.Sticky || s.keyAllows(st, hash, w)
	}
	return len(k.waiting.jobs) == 0 && s.now >= k.nextStart && !k.paced() && s.keyAllows(st, hash, w)
}

func (k *key) count(w *Worker, shared bool, sign int) {
	if w == nil || shared {
		k.active += sign
		return
	}
	at := k.holderOf(w)
	switch {
	case at < 0:
		k.holders = append(k.holders, holder{w, 1})
		k.active++
	case k.holders[at].jobs+sign == 0:
		k.holders = slices.Delete(k.holders, at, at+1)
		k.active--
	default:
		k.holders[at].jobs += sign
	}
}

// releaseKeys undoes acquireKeys, for jobs that have run or have been taken back.
func (s *Scheduler) releaseKeys(b *batch, w *Worker, ran bool) {
	for _, hash := range b.keys() {
		if hash == 0 {
			continue
		}
		k := b.stage.task.keys[hash]
		k.count(w, b.stage.shared(), -1)
		if ran {
			k.pace.countEnding(s.now)
		}
		s.reviewKey(k)
	}
}

// delayKey keeps a key's jobs from starting before a time.
func (s *Scheduler) delayKey(k *key, until time.Duration) {
	k.nextStart = max(k.nextStart, until)
	s.reviewKey(k)
}

// reviewKey wakes a key's next job, or sets its timer, or forgets it.
func (s *Scheduler) reviewKey(k *key) {
	unused := k.active == 0 && len(k.waiting.jobs) == 0
	switch {
	case s.now < k.nextStart:
		s.setKeyTimer(k, k.nextStart)
	case unused && s.now < k.pace.keepUntil(k.nextStart):
		s.setKeyTimer(k, k.pace.keepUntil(k.nextStart))
	case unused:
		s.unset(&k.timer)
		delete(k.task.keys, k.hash)
	case len(k.waiting.jobs) > 0:
		s.wakeSoon(&k.waiting)
		if k.active == 0 {
			// If its waiting jobs are cancelled, nothing else would forget it.
			s.setKeyTimer(k, s.now+time.Second)
		}
	}
}

func (s *Scheduler) setKeyTimer(k *key, at time.Duration) {
	if k.timer.fire == nil {
		k.timer.fire = func() { s.reviewKey(k) }
	}
	s.set(&k.timer, at)
}

// wakeKeys follows the lifting of a task's limit for each key.
func (s *Scheduler) wakeKeys(t *task) {
	if t.concurrencyPerKey.raised {
		t.concurrencyPerKey.raised = false
		for _, k := range t.keys {
			s.wakeSoon(&k.waiting)
		}
	}
}
