// Package wire is how both of bossworker's gRPC streams are set up and fed.
package wire

import (
	"errors"
	"math"

	"google.golang.org/grpc"
)

// Version is the version of the protocol, in the handshake and in a worker's hello.
const Version = 1

const (
	// Fixed windows spare the pings by which gRPC would size them.
	window     = 8 << 20
	bufferSize = 256 << 10
)

// ServerOptions returns the options of a boss's or a worker's server.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(passThrough{}),
		grpc.MaxRecvMsgSize(math.MaxInt32),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		grpc.WriteBufferSize(bufferSize),
		grpc.ReadBufferSize(bufferSize),
		grpc.Creds(socketCredentials()),
	}
}

// DialOptions returns the options of a connection to such a server.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.ForceCodecV2(passThrough{}), grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithWriteBufferSize(bufferSize),
		grpc.WithReadBufferSize(bufferSize),
		grpc.WithTransportCredentials(socketCredentials()),
		grpc.WithIdleTimeout(0),
	}
}

// ErrMalformed means that a message's payloads do not match its other fields.
var ErrMalformed = errors.New("a message's payloads do not match its other fields")

// Attach adds data to a message's payloads, and returns its position there.
func Attach(payloads *[][]byte, data []byte) uint32 {
	*payloads = append(*payloads, data)
	return uint32(len(*payloads) - 1)
}

// A Batch is some values end to end, with their sizes.
type Batch struct {
	Sizes []uint32
	Data  []byte
}

// Payload returns the payload at a position that came from another process.
func Payload(payloads [][]byte, position uint32) ([]byte, error) {
	if int(position) >= len(payloads) {
		return nil, ErrMalformed
	}
	return payloads[position], nil
}

// BatchOf returns a batch that came from another process, checked.
func BatchOf(payloads [][]byte, position uint32, sizes []uint32) (Batch, error) {
	data, err := Payload(payloads, position)
	if err == nil && Total(sizes) != len(data) {
		err = ErrMalformed
	}
	return Batch{sizes, data}, err
}

// Len returns the number of values.
func (b *Batch) Len() int { return len(b.Sizes) }

// Pop removes the first value and returns it.
func (b *Batch) Pop() []byte {
	size := b.Sizes[0]
	value := b.Data[:size:size]
	b.Sizes, b.Data = b.Sizes[1:], b.Data[size:]
	return value
}

// Cut removes the first n values and returns them.
func (b *Batch) Cut(n int) Batch {
	size := len(b.Data)
	if n < len(b.Sizes) {
		size = Total(b.Sizes[:n])
	}
	front := Batch{b.Sizes[:n:n], b.Data[:size:size]}
	b.Sizes, b.Data = b.Sizes[n:], b.Data[size:]
	return front
}

// Total returns how many bytes values of the given sizes have together.
func Total(sizes []uint32) int {
	sum := 0
	for _, size := range sizes {
		sum += int(size)
	}
	return sum
}
