package spool

import (
	"bytes"
	"encoding/binary"
)

// A Link lets a worker on this machine put a job's output straight into a spool's file.
// The same bytes would take three times the CPU on their way through the boss.
//
// The spool offers free blocks as tokens in a pipe. A worker takes one, fills the block,
// and hands it back with a reference in the job's ordinary output, which keeps the order.
// So each block has one owner at a time. When there is no token, or anything fails, output
// simply travels the ordinary way.
type Link struct {
	// File and Tokens are the paths by which another process opens the file and the pipe.
	File, Tokens string
	// Marker starts a reference. It is random, and no command sees it.
	Marker string
}

// A reference is the marker, then the offset and the length of the bytes in the file.
const referenceFields = 16

// Receive appends a piece of a job's output, in which blocks may stand as references.
// A reference is written at once, and so is never divided between pieces.
func (b *Buffer) Receive(piece []byte) error {
	link := b.spool.link
	for link != nil {
		before, after, found := bytes.Cut(piece, []byte(link.Marker))
		if !found || len(after) < referenceFields {
			break
		}
		_, err := b.Write(before)
		if err != nil {
			return err
		}
		b.adopt(extent{offset: int64(binary.BigEndian.Uint64(after)), length: int64(binary.BigEndian.Uint64(after[8:]))})
		piece = after[referenceFields:]
	}
	_, err := b.Write(piece)
	return err
}

func (b *Buffer) adopt(e extent) {
	b.extents = append(b.extents, e)
	b.onDisk += e.length
	b.spool.mu.Lock()
	defer b.spool.mu.Unlock()
	b.spool.offerBlocks()
}
