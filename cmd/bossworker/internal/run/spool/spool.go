// Package spool holds the output of many jobs: in memory while there is little,
// and beyond that in one temporary file, so that neither memory nor descriptors
// grow with it.
package spool

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const (
	// memoryLimit is shared by all buffers.
	memoryLimit = 16 << 20
	// bufferLimit leaves memory for small outputs while a large one is written.
	bufferLimit = 1 << 20
	blockSize   = 1 << 20
)

// Spool is the store behind its buffers. The zero value is ready. Each buffer
// is for one goroutine at a time, and reading one delays no other.
type Spool struct {
	mu       sync.Mutex
	inMemory int
	file     *os.File // has no name, so it cannot be left behind
	blocks   int64    // in the file
	free     []int64  // offsets of blocks that no buffer holds
}

// Buffer is one stream of output.
type Buffer struct {
	spool  *Spool
	memory []byte  // the start
	blocks []int64 // the rest, as offsets in the file
	onDisk int64
}

// Buffer returns an empty buffer.
func (s *Spool) Buffer() Buffer { return Buffer{spool: s} }

// Close frees the file.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}

// Len is the number of bytes held.
func (b *Buffer) Len() int64 { return int64(len(b.memory)) + b.onDisk }

// Write appends p.
func (b *Buffer) Write(p []byte) (int, error) {
	s := b.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.onDisk == 0 && len(b.memory)+len(p) <= bufferLimit && s.inMemory+len(p) <= memoryLimit {
		b.memory = append(b.memory, p...)
		s.inMemory += len(p)
		return len(p), nil
	}
	for written := 0; written < len(p); {
		if b.onDisk == int64(len(b.blocks))*blockSize {
			offset, err := s.allocate()
			if err != nil {
				return written, explain(err)
			}
			b.blocks = append(b.blocks, offset)
		}
		used := b.onDisk % blockSize
		n, err := s.file.WriteAt(p[written:min(len(p), written+int(blockSize-used))], b.blocks[len(b.blocks)-1]+used)
		written, b.onDisk = written+n, b.onDisk+int64(n)
		if err != nil {
			return written, explain(err)
		}
	}
	return len(p), nil
}

// Reader reads what is held now, until the next Reset.
func (b *Buffer) Reader() io.Reader { return b.From(0) }

// From is Reader without the first skip bytes.
func (b *Buffer) From(skip int64) io.Reader {
	start := bytes.NewReader(b.memory[min(skip, int64(len(b.memory))):])
	if b.onDisk == 0 {
		return start
	}
	skip -= int64(len(b.memory))
	parts := []io.Reader{start}
	for i, offset := range b.blocks {
		size := min(blockSize, b.onDisk-int64(i)*blockSize)
		if from := max(skip, 0); from < size {
			parts = append(parts, io.NewSectionReader(b.spool.file, offset+from, size-from))
		}
		skip -= size
	}
	return io.MultiReader(parts...)
}

// Reset empties the buffer and frees its space.
func (b *Buffer) Reset() {
	s := b.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inMemory -= len(b.memory)
	s.free = append(s.free, b.blocks...)
	if len(b.blocks) > 0 && int64(len(s.free)) == s.blocks && s.file.Truncate(0) == nil {
		s.blocks, s.free = 0, nil
	}
	*b = s.Buffer()
}

func (s *Spool) allocate() (offset int64, err error) {
	if last := len(s.free) - 1; last >= 0 {
		offset, s.free = s.free[last], s.free[:last]
		return offset, nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "bossworker-spool-"); err != nil {
			return 0, err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return 0, err
		}
	}
	s.blocks++
	return (s.blocks - 1) * blockSize, nil
}

func explain(err error) error {
	return fmt.Errorf("cannot spool output in %s: %w; set TMPDIR to a directory with room", os.TempDir(), text.WithoutPath(err))
}
