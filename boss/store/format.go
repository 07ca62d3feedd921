package store

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"

	"github.com/bossworker/bossworker/internal/span"
)

// version is the format that this code writes. Every later release must read it.
//
// Version 2 only adds buckets and fields to version 1, so one small transaction
// upgrades a file. The new number keeps out older programs, which would start jobs
// that must wait.
const version = 2

const (
	fileName = "queue.db"
	// compactingName is the copy that is about to replace the file.
	compactingName = "queue.db.new"

	// To change a page, bbolt copies and rewrites every value on it. A run with this
	// many bytes of values gets pages to itself.
	largeValue = 256 << 10
)

// The buckets. Numbers are big-endian. The key of a span is its end and then its
// start, so that a seek finds the one that holds an id. But for the version, each
// value is a CRC-32C and then a message. A large run sits alone in a bucket of its
// key's name, under largeKey.
//
// A job exists while it is in a record of pending or of results, and it is never in
// both. Its batch stays in jobs until none of the batch's jobs exists.
var (
	// versionKey: decimal text; countsKey: Summary; indexedKey: the first indexed id;
	// latestKey: Summary, with the names of the latest labels; journaledKey: the number
	// of the last entry of the journal that has been applied.
	metaBucket = []byte("meta")
	// A batch's span: Run, with spec, inputs and attributes. Its sequence is the last id.
	jobsBucket = []byte("jobs")
	// A batch's span: Pending, while any of its jobs is unfinished.
	pendingBucket = []byte("pending")
	// A span within one batch: Run, with outcome.
	resultsBucket = []byte("results")
	// An id and an offset: Piece.
	outputBucket = []byte("output")
	// The SHA-256 of a key: the Span of its submission.
	keysBucket = []byte("keys")
	// The time at which a batch ended, and its first id: its Span.
	expiryBucket = []byte("expiry")

	// A batch's span: how many of its entries in expiry a retry has made obsolete.
	retriedBucket = []byte("retried")
	// The earliest due time in a batch, and its first id: its Span.
	dueBucket = []byte("due")
	// The first ids of an unfinished batch and of one that waits for it: Schedule,
	// with the awaited ids.
	dependentsBucket = []byte("dependents")
	// A job's span: Run, with the input of the step at which it goes on.
	checkpointsBucket = []byte("checkpoints")
	// A secret's number: how many unfinished jobs use it. Its sequence is the last number.
	secretsBucket = []byte("secrets")
	// A state or status, and a batch's span: nothing. See index.go.
	indexBucket = []byte("index")
	// A label: Progress. See labels.go.
	labelsBucket = []byte("labels")

	// bucketsOf lists the buckets that each version added.
	bucketsOf = [version + 1][][]byte{
		1: {metaBucket, jobsBucket, pendingBucket, resultsBucket, outputBucket, keysBucket, expiryBucket},
		2: {retriedBucket, dueBucket, dependentsBucket, checkpointsBucket, secretsBucket, indexBucket, labelsBucket},
	}

	// New keys of these buckets mostly come last, so a full page can stay as it is.
	risingBuckets = [][]byte{jobsBucket, pendingBucket, resultsBucket, outputBucket, expiryBucket}

	versionKey   = []byte("version")
	countsKey    = []byte("counts")
	indexedKey   = []byte("indexed")
	latestKey    = []byte("latest")
	journaledKey = []byte("journaled")
	largeKey     = []byte("value")
)

var errDamaged = errors.New("a record in the state is damaged")

func numberKey(n uint64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 16), n) }

func pairKey(a, b uint64) []byte { return binary.BigEndian.AppendUint64(numberKey(a), b) }

func keyPair(key []byte) (a, b uint64) {
	return binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])
}

func spanKey(s span.Span) []byte { return pairKey(s.To, s.From) }

func keySpan(key []byte) span.Span {
	to, from := keyPair(key)
	return span.Span{From: from, To: to}
}

func submissionKey(key []byte) []byte {
	sum := sha256.Sum256(key)
	return sum[:]
}
