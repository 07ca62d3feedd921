package stream

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

var (
	// ErrConflict means that a write's condition did not hold. Nothing was stored.
	ErrConflict = errors.New("another boss has changed the record")
	// ErrFull means that the stream, the account or the server has no room. Nothing was stored.
	ErrFull = errors.New("NATS has no room")
	// ErrBusy means that the server took part of a batch or none of it, as it does
	// when it has too many. Nothing was stored.
	ErrBusy = errors.New("NATS has too many batches in progress")
	// ErrTooLarge means that a record or a batch is more than a server takes.
	ErrTooLarge = nats.ErrMaxPayload
	// ErrGaveUp means that NATS has been away, or without a leader, for the RetryLimit.
	ErrGaveUp = errors.New("gave up waiting for NATS")
	// ErrClosed means that the client has been closed.
	ErrClosed = nats.ErrConnectionClosed
)

// The server's error codes for which its client library has no name.
const (
	codeAccountFull     = 10002
	codeNoPeers         = 10005
	codeUnavailable     = 10008
	codeNotLeader       = 10009
	codeServerFull      = 10023
	codeNoStorage       = 10047
	codeNotClustered    = 10074
	codeStoreFailed     = 10077
	codeOffline         = 10118
	codeTooManyRequests = 10167
	codeBatchIncomplete = 10176
	codeTooManyBatches  = 10210
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	var answer *jetstream.APIError
	return errors.As(err, &answer) && slices.Contains(codes, answer.ErrorCode)
}

// A refusal is an error that waiting will not cure.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Permanent marks an error as one that waiting will not cure.
func Permanent(err error) error { return refusal{err} }

// Transient reports whether an error says nothing about the request itself, so
// that the same request may succeed later.
func Transient(err error) bool {
	var answer *jetstream.APIError
	switch {
	case errors.As(err, new(refusal)), errors.Is(err, ErrTooLarge), errors.Is(err, ErrClosed):
		return false
	case errors.As(err, &answer):
		return hasCode(err, codeUnavailable, codeOffline, codeNotLeader, codeTooManyRequests, codeNoPeers)
	}
	return true
}

// unreachable tells a server that is not up yet from one that refuses the client.
func unreachable(err error) bool {
	var network *net.OpError
	if errors.As(err, &network) {
		return network.Op != "remote error" // which is how crypto/tls reports a refused certificate
	}
	return errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF) || errors.As(err, new(*net.DNSError))
}

// writeError names the answers after which it is certain that nothing was stored.
func writeError(err error) error {
	switch {
	case hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence, jetstream.JSErrCodeStreamWrongLastSequenceConstant):
		return ErrConflict
	case hasCode(err, codeBatchIncomplete, codeTooManyBatches):
		return ErrBusy
	case hasCode(err, codeAccountFull, codeServerFull):
		return fmt.Errorf("%w: %w", ErrFull, err)
	// The same code also stands for a failure in the middle of writing.
	case hasCode(err, codeStoreFailed) && strings.Contains(err.Error(), "maximum bytes exceeded"):
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}
