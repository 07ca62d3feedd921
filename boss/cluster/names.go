package cluster

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// The kinds of record in the stream. A subject is the queue's prefix, a kind, and:
const (
	ticketKind = "ticket" // TASK.PRIORITY; the body is the subject of a part
	partKind   = "part"   // BLOCK.RANDOM.FROM-TO, as they were at first, with "_" for RANDOM if loose; pb.Part
	endingKind = "done"   // BLOCK.FROM-TO; pb.Ending
	outputKind = "out"    // BLOCK.FROM-TO, for one job; pb.FindResponse with pieces
	keyKind    = "key"    // HASH; pb.Span
	tallyKind  = "boss"   // ID; pb.Tally
)

// Subjects are the only index: each names the block of ids that its record is about.
const (
	blockSize = 1024
	wide      = "n" // in the place of the block, for a part that reaches across several
)

// The jobs of connected clients count from here, which keeps them out of lists.
const firstOwnedID = 1 << 51

// names are those of one queue's streams and subjects.
type names struct {
	streamName  string
	prefix      string // of the stream's subjects
	news        string // in the place of prefix, where the server announces each record
	counters    string
	stopNotices string
}

func namesFor(queue string) names {
	root := "bossworker." + queue
	return names{
		streamName: "bossworker_" + queue + "_jobs",
		prefix:     root + ".jobs.", news: root + ".news.", counters: root + ".ids.", stopNotices: root + ".stop",
	}
}

func blockOf(id uint64) span.Span {
	return span.Span{From: id - id%blockSize, To: id - id%blockSize + blockSize}
}

// place returns how the subjects of records about ids begin.
func (n names) place(kind string, ids span.Span) string {
	if ids.To > blockOf(ids.From).To {
		return n.prefix + kind + "." + wide + "."
	}
	return fmt.Sprintf("%s%s.%d.", n.prefix, kind, ids.From/blockSize)
}

func one(id uint64) span.Span { return span.Span{From: id, To: id + 1} }

func (n names) newPart(ids span.Span) string {
	return n.place(partKind, ids) + randomName() + "." + spanName(ids)
}

const looseToken = "_"

func (n names) loosePart(ids span.Span) string {
	return n.place(partKind, ids) + looseToken + "." + spanName(ids)
}

func (n names) looseParts() string { return n.prefix + partKind + ".*." + looseToken + ".*" }

func isLoose(subject string) bool {
	tokens := strings.Split(subject, ".")
	return tokens[max(len(tokens)-2, 0)] == looseToken
}

func randomName() string { return strconv.FormatUint(rand.Uint64(), 36) }

func (n names) about(kind string, ids span.Span) string { return n.place(kind, ids) + spanName(ids) }

func spanName(ids span.Span) string { return fmt.Sprintf("%d-%d", ids.From, ids.To) }

// spanIn returns the ids with which a subject ends, or none.
func spanIn(subject string) span.Span {
	first, second, _ := strings.Cut(subject[strings.LastIndex(subject, ".")+1:], "-")
	from, err := strconv.ParseUint(first, 10, 52)
	if err != nil {
		return span.Span{}
	}
	to, _ := strconv.ParseUint(second, 10, 53) // 0 leaves the span empty
	return span.Span{From: from, To: to}
}

func (n names) key(key []byte) string {
	return fmt.Sprintf("%s%s.%x", n.prefix, keyKind, sha256.Sum256(key))
}

func (n names) tally(boss uint64) string { return fmt.Sprintf("%s%s.%x", n.prefix, tallyKind, boss) }

// A laneKey names the tickets of one task at one priority.
type laneKey struct {
	task     string // hashed, since a subject cannot hold every name
	priority int64
}

func taskToken(task string) string {
	sum := sha256.Sum256([]byte(task))
	return fmt.Sprintf("%x", sum[:8])
}

func laneOf(spec *pb.Spec) laneKey {
	return laneKey{taskToken(spec.Steps[0].Task), spec.Steps[0].Priority}
}

// laneIn returns the lane with which a subject ends.
func laneIn(subject string) (laneKey, bool) {
	tokens := strings.Split(subject, ".")
	priority, err := strconv.ParseInt(tokens[len(tokens)-1], 10, 64)
	return laneKey{tokens[max(len(tokens)-2, 0)], priority}, err == nil
}

func (n names) tickets(lane laneKey) string {
	return fmt.Sprintf("%s%s.%s.%d", n.prefix, ticketKind, lane.task, lane.priority)
}
