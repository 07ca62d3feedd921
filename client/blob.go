package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/bossworker/bossworker/internal/shm"
)

// A Blob is bytes in shared memory, which every process maps and none copies. A *Blob
// can stand anywhere in an input, an output or [Config].Setup, may be larger than
// 256 MiB, and does not count toward a worker's MaxMemory. It is safe for concurrent use.
//
// Fill a blob before it is first sent. From then on it is read-only, and a write to
// its bytes is a fatal fault in the process that makes it.
//
// Whoever makes or receives a blob closes it, and may do so as soon as Submit or Add
// has returned. In a handler, the blobs of the input are closed when the job ends,
// and so are those that it made during the job and returns. Keep a [Blob.Clone] to use
// one for longer. Those that a start hook was given stay open.
//
// A blob is copied like a []byte where memory cannot be shared: by [Task.Enqueue], in
// a cluster, for a worker in another language, and on systems other than Linux.
type Blob shm.Blob

// NewBlob returns a blob of size zero bytes, to be filled through Bytes.
func NewBlob(size int) (*Blob, error) {
	b, err := shm.NewBlob(int64(size))
	if err != nil {
		return nil, err
	}
	return (*Blob)(&b), nil
}

// OpenBlob returns a blob with the content of a file. The file is read once, so later
// changes to it do not affect the blob.
func OpenBlob(path string) (*Blob, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	var source io.Reader = file
	size := int(info.Size())
	// A pipe, or a file in /proc, does not tell its size.
	if size == 0 || !info.Mode().IsRegular() {
		content, err := io.ReadAll(file)
		if err != nil {
			return nil, err
		}
		source, size = bytes.NewReader(content), len(content)
	}
	b, err := NewBlob(size)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(source, b.Bytes()); err != nil {
		return nil, errors.Join(fmt.Errorf("reading %s: %w", path, err), b.Close())
	}
	return b, nil
}

func (b *Blob) handle() shm.Blob {
	if b == nil {
		return shm.Blob{}
	}
	return shm.Blob(*b)
}

// Bytes returns the blob's memory, or nil if the blob is nil or closed. The slice is
// valid until Close. Using it afterwards is a fatal fault, and never shows other data.
func (b *Blob) Bytes() []byte { return b.handle().Bytes() }

// Clone returns a second handle on the same bytes, to be closed by itself. The clone
// of a closed blob is closed.
func (b *Blob) Clone() *Blob {
	clone, err := b.handle().Clone()
	if err != nil {
		return b
	}
	return (*Blob)(&clone)
}

// Close gives up the blob. Its memory is used again once every process has closed it.
// Close may be called again, and its error is always nil.
func (b *Blob) Close() error {
	b.handle().Close()
	return nil
}
