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
	"syscall"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const (
	// memoryLimit is shared by all buffers.
	memoryLimit = 16 << 20
	// bufferLimit leaves memory for small outputs while a large one is written.
	bufferLimit = 1 << 20
	blockSize   = 1 << 20
	// spareBlocks are free blocks that keep their room in the file, to be quick to use again.
	spareBlocks = 64
)

// Spool is the store behind its buffers. The zero value is ready. Each buffer
// is for one goroutine at a time, and reading one delays no other.
type Spool struct {
	mu       sync.Mutex
	inMemory int
	file     *os.File // has no name, so it cannot be left behind
	blocks   int64    // in the file
	free     []int64  // offsets of blocks that no buffer holds

	// After Share.
	link   *Link
	tokens [2]int // the ends of the link's pipe
}

// Buffer is one stream of output.
type Buffer struct {
	spool   *Spool
	memory  []byte   // the start
	extents []extent // the rest
	onDisk  int64
}

// An extent is the used part of a block of the file.
type extent struct{ offset, length int64 }

// Buffer returns an empty buffer.
func (s *Spool) Buffer() Buffer { return Buffer{spool: s} }

// Close frees the file.
func (s *Spool) Close() {
	if s.file != nil {
		_ = s.file.Close()
	}
	if s.link != nil {
		_ = syscall.Close(s.tokens[0])
		_ = syscall.Close(s.tokens[1])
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
		if len(b.extents) == 0 || b.extents[len(b.extents)-1].length == blockSize {
			err := s.open()
			if err != nil {
				return written, explain(err)
			}
			b.extents = append(b.extents, extent{offset: s.allocate()})
		}
		last := &b.extents[len(b.extents)-1]
		n, err := s.file.WriteAt(p[written:min(len(p), written+int(blockSize-last.length))], last.offset+last.length)
		written += n
		last.length += int64(n)
		b.onDisk += int64(n)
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
	for _, e := range b.extents {
		from := max(skip, 0)
		if from < e.length {
			parts = append(parts, io.NewSectionReader(b.spool.file, e.offset+from, e.length-from))
		}
		skip -= e.length
	}
	// This hides the WriteTo of a MultiReader, which copies in small pieces.
	return struct{ io.Reader }{io.MultiReader(parts...)}
}

// Reset empties the buffer and frees its space.
func (b *Buffer) Reset() {
	s := b.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inMemory -= len(b.memory)
	for _, e := range b.extents {
		if s.link != nil && len(s.free) >= spareBlocks {
			s.discard(e.offset)
		}
		s.free = append(s.free, e.offset)
	}
	allFree := len(b.extents) > 0 && int64(len(s.free)) == s.blocks
	if allFree && s.file.Truncate(0) == nil {
		s.blocks, s.free = 0, nil
	}
	*b = s.Buffer()
}

// open makes the file, unless there is one.
func (s *Spool) open() error {
	if s.file != nil {
		return nil
	}
	file, err := os.CreateTemp("", "bossworker-spool-")
	if err != nil {
		return err
	}
	s.file = file
	return os.Remove(file.Name())
}

// allocate returns the offset of a free block.
func (s *Spool) allocate() int64 {
	last := len(s.free) - 1
	if last < 0 {
		s.blocks++
		return (s.blocks - 1) * blockSize
	}
	offset := s.free[last]
	s.free = s.free[:last]
	return offset
}

func explain(err error) error {
	return fmt.Errorf("cannot spool output in %s: %w; set TMPDIR to a directory with room", os.TempDir(), text.WithoutPath(err))
}
