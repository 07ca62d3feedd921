package shm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// Threshold is the size from which an encoded value is worth a slot.
	Threshold = 32 << 10
	// MaxSize is the largest encoded value, apart from its blobs. It leaves room
	// for 256 MiB of data and the framing around it.
	MaxSize = 256<<20 + 4<<10
	// PlaceholderSize is the size of what stands for a blob in an encoding.
	PlaceholderSize = 6

	// A reference is this byte, which begins no msgpack value, and then a pb.Reference.
	referenceCode = 0xc1
	// The msgpack code of a byte string whose length takes four bytes.
	bin32Code = 0xc6
)

var errMalformed = errors.New("a reference to shared memory is malformed")

// IsReference reports whether an encoded value is a reference. A reference is always
// alone in its batch, so this can be asked of a whole batch too.
func IsReference(value []byte) bool { return len(value) > 0 && value[0] == referenceCode }

// Size returns how much memory an encoded value, or a batch, stands for.
func Size(value []byte) int {
	if !IsReference(value) {
		return len(value)
	}
	ref, _ := parse(value)
	size := len(value)
	for _, segment := range segments(ref) {
		size += int(min(max(segment.GetSize(), 0), 1<<largestClass))
	}
	return size
}

func parse(value []byte) (*pb.Reference, error) {
	ref := new(pb.Reference)
	if !IsReference(value) || proto.Unmarshal(value[1:], ref) != nil {
		return nil, errMalformed
	}
	return ref, nil
}

// segments returns those of the blobs, and then that of the body if it has one.
func segments(ref *pb.Reference) (all []*pb.Segment) {
	for _, blob := range ref.GetBlobs() {
		all = append(all, blob.Content)
	}
	if ref.GetBody() != nil {
		all = append(all, ref.Body)
	}
	return all
}

// A Value is an encoding that has not been joined into one buffer.
type Value struct {
	// Pieces, end to end, are the encoding, with a placeholder for each blob.
	Pieces [][]byte
	Blobs  []PlacedBlob // in the order of their positions
}

// A PlacedBlob is a blob that is not empty, and the position of its placeholder.
type PlacedBlob struct {
	Blob Blob
	At   int
}

// A Packer turns a value into a reference, as an Arena does.
type Packer interface {
	Pack(dst []byte, v Value) ([]byte, error)
}

// Packer returns the arena as one, or nil for a nil arena.
func (a *Arena) Packer() Packer {
	if a == nil {
		return nil
	}
	return a
}

// Pack puts a value into the arena, and appends a reference to dst. This process
// retains the reference until Release.
func (a *Arena) Pack(dst []byte, v Value) (_ []byte, err error) {
	ref := &pb.Reference{Arena: a.id, Id: rand.Uint64()}
	var holds []hold
	defer func() {
		if err != nil {
			releaseAll(holds)
		}
	}()
	for _, placed := range v.Blobs {
		h, err := placed.Blob.holdIn(a)
		if err != nil {
			return dst, err
		}
		holds = append(holds, h)
		ref.Blobs = append(ref.Blobs, &pb.BlobReference{Position: int64(placed.At), Content: h.segment()})
	}
	if len(v.Blobs) > 0 && len(v.Pieces) == 1 && len(v.Pieces[0]) < Threshold {
		ref.InlineBody = v.Pieces[0]
	} else {
		h, err := a.store(v.Pieces...)
		if err != nil {
			return dst, fmt.Errorf("writing to shared memory: %w", err)
		}
		holds = append(holds, h)
		ref.Body = h.segment()
	}
	encoded, err := proto.Marshal(ref) // not onto dst, whose spare room may be the pieces
	if err != nil {
		return dst, err
	}
	retained.add(ref.Id, holds)
	return append(append(dst, referenceCode), encoded...), nil
}

// holdAll holds the segments of a reference, in their order.
func holdAll(value []byte) (*pb.Reference, []hold, error) {
	ref, err := parse(value)
	if err != nil {
		return nil, nil, err
	}
	if ref.Body.GetSize() > MaxSize {
		return nil, nil, errMalformed
	}
	a := find(ref.Arena)
	if a == nil {
		return nil, nil, errors.New("the value is in shared memory that this process does not have")
	}
	defer a.Close()
	var holds []hold
	for _, segment := range segments(ref) {
		h, err := a.hold(segment)
		if err != nil {
			releaseAll(holds)
			return nil, nil, err
		}
		holds = append(holds, h)
	}
	return ref, holds, nil
}

func releaseAll(holds []hold) {
	for _, h := range holds {
		h.release()
	}
}

// readBody returns a copy of the encoding that a reference stands for.
func readBody(ref *pb.Reference, holds []hold) ([]byte, error) {
	if ref.Body == nil {
		return ref.InlineBody, nil
	}
	body := allocateBytes(int(ref.Body.Size))
	return body, holds[len(holds)-1].read(body)
}

// Unpack returns the encoding that a reference stands for, in ordinary memory, and
// its blobs, which the caller must close. It also does Release.
func Unpack(value []byte) (body []byte, blobs []Blob, err error) {
	defer runtime.KeepAlive(value) // see Receive
	ref, holds, err := holdAll(value)
	if err != nil {
		return nil, nil, err
	}
	retained.remove(ref.Id)
	body, err = readBody(ref, holds)
	releaseAll(holds[len(ref.Blobs):])
	for _, h := range holds[:len(ref.Blobs)] {
		c, mapErr := h.content(unix.PROT_READ, 0)
		if mapErr != nil {
			err = mapErr
			continue
		}
		blobs = append(blobs, c.open())
	}
	if err != nil {
		for _, b := range blobs {
			b.Close()
		}
		return nil, nil, err
	}
	return body, blobs, nil
}

// Inline returns the plain msgpack that a reference stands for, for a reader that
// does not share the memory. Blobs become byte strings.
func Inline(value []byte) ([]byte, error) {
	ref, holds, err := holdAll(value)
	if err != nil {
		return nil, err
	}
	defer releaseAll(holds)
	body, err := readBody(ref, holds)
	if err != nil || len(ref.Blobs) == 0 {
		return body, err
	}
	size := int64(len(body))
	for _, blob := range ref.Blobs {
		size += blob.Content.Size
	}
	if size > MaxSize {
		return nil, errors.New("the value must be copied to reach its reader, and with its blobs it is larger than the limit of 256 MiB")
	}
	whole, from := allocateBytes(int(size))[:0], int64(0)
	for i, blob := range ref.Blobs {
		if blob.Position < from || blob.Position > int64(len(body))-PlaceholderSize {
			return nil, errMalformed
		}
		whole = append(append(whole, body[from:blob.Position]...), bin32Code)
		whole = binary.BigEndian.AppendUint32(whole, uint32(blob.Content.Size))
		content := whole[len(whole):][:blob.Content.Size]
		if err := holds[i].read(content); err != nil {
			return nil, err
		}
		whole, from = whole[:len(whole)+len(content)], blob.Position+PlaceholderSize
	}
	return append(whole, body[from:]...), nil
}
