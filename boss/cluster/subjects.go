package cluster

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/internal/span"
)

// The kinds of record in the stream. A subject is the queue's prefix, a kind, and:
const (
	workKind      = "ticket" // a work queue's name; the body is a pending batch's subject, a pb.Timer or a pb.DependencyCheck
	pendingKind   = "part"   // BLOCK.RANDOM.FROM-TO, as they were at first, with "_" for RANDOM if staged; pb.PendingBatch
	resultKind    = "done"   // BLOCK.FROM-TO, or BLOCK.RANDOM.FROM-TO after a retry; pb.ResultBatch
	outputKind    = "out"    // BLOCK.FROM-TO, or BLOCK.GENERATION.FROM-TO after a retry, for one job; pb.FindResponse with pieces
	keyKind       = "key"    // HASH; pb.Span
	blobKind      = "blob"   // USE.RANDOM.FROM-TO.PIECE
	heartbeatKind = "boss"   // 2.ID, or ID in format 1; pb.BossHeartbeat
	pauseKind     = "pause"  // nothing; the body is empty unless the queue is paused
)

// Subjects are the only index: each names the block of ids that its record is about.
const (
	blockSize = 1024
	// This stands in the place of the block, for a pending batch that reaches across several.
	wideToken   = "n"
	stagedToken = "_"
)

// The jobs of connected clients count from here, which keeps them out of lists.
const firstOwnedID = 1 << 51

// subjects makes the subjects of one queue.
type subjects struct {
	prefix        string // of the records
	announcements string // in the place of prefix, where the server announces each record
	counters      string
	increments    string // in the place of counters, for adding to one
	notices       string
}

func subjectsFor(queue string) subjects {
	root := "bossworker." + queue
	return subjects{
		prefix: root + ".jobs.", announcements: root + ".news.", counters: root + ".ids.", increments: root + ".increment.", notices: root + ".notice",
	}
}

// all returns the filter for the records of a kind.
func (s subjects) all(kind string) string { return s.prefix + kind + ".>" }

func blockOf(id uint64) span.Span {
	return span.Span{From: id - id%blockSize, To: id - id%blockSize + blockSize}
}

// block returns how the subjects of records about ids begin.
func (s subjects) block(kind string, ids span.Span) string {
	if ids.To > blockOf(ids.From).To {
		return s.prefix + kind + "." + wideToken + "."
	}
	return fmt.Sprintf("%s%s.%d.", s.prefix, kind, ids.From/blockSize)
}

// unique returns a subject that has never been used.
func (s subjects) unique(kind string, ids span.Span) string {
	return s.block(kind, ids) + randomName() + "." + spanName(ids)
}

func (s subjects) staged(ids span.Span) string {
	return s.block(pendingKind, ids) + stagedToken + "." + spanName(ids)
}

func (s subjects) allStaged() string { return s.prefix + pendingKind + ".*." + stagedToken + ".*" }

func isStaged(subject string) bool { return tokenFromEnd(subject, 1) == stagedToken }

// results returns the subject for the results of some jobs. The first of them has
// had none before, unless it was retried.
func (s subjects) results(ids span.Span, generation uint32) string {
	if generation > 0 {
		return s.unique(resultKind, ids)
	}
	return s.block(resultKind, ids) + spanName(ids)
}

func (s subjects) output(id uint64, generation uint32) string {
	job := span.One(id)
	if generation > 0 {
		return fmt.Sprintf("%s%d.%s", s.block(outputKind, job), generation, spanName(job))
	}
	return s.block(outputKind, job) + spanName(job)
}

func (s subjects) key(key []byte) string {
	return fmt.Sprintf("%s%s.%x", s.prefix, keyKind, sha256.Sum256(key))
}

// newBossID returns an even id. Those of format 1 are odd.
func newBossID() uint64 { return rand.Uint64()&^1 | 2 }

func (s subjects) heartbeat(boss uint64) string {
	if boss%2 == 1 {
		return fmt.Sprintf("%s%s.%x", s.prefix, heartbeatKind, boss)
	}
	return fmt.Sprintf("%s%s.2.%x", s.prefix, heartbeatKind, boss)
}

// currentHeartbeats returns the filter that leaves out those of format 1.
func (s subjects) currentHeartbeats() string { return s.prefix + heartbeatKind + ".2.*" }

func (s subjects) pause() string { return s.prefix + pauseKind }

func (s subjects) work(queue string) string { return s.prefix + workKind + "." + queue }

func randomName() string { return strconv.FormatUint(rand.Uint64(), 36) }

func spanName(ids span.Span) string { return fmt.Sprintf("%d-%d", ids.From, ids.To) }

// spanIn returns the ids with which a name ends, or none.
func spanIn(name string) span.Span {
	first, second, _ := strings.Cut(tokenFromEnd(name, 0), "-")
	from, err := strconv.ParseUint(first, 10, 52)
	if err != nil {
		return span.Span{}
	}
	to, _ := strconv.ParseUint(second, 10, 53) // 0 leaves the span empty
	return span.Span{From: from, To: to}
}

// tokenFromEnd returns the token of a subject that has n others after it.
func tokenFromEnd(subject string, n int) string {
	for range n {
		subject = subject[:max(strings.LastIndex(subject, "."), 0)]
	}
	return subject[strings.LastIndex(subject, ".")+1:]
}
