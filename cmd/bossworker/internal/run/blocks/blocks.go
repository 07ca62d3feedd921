// Package blocks cuts a stream or a file into blocks of whole records, and changes no byte.
package blocks

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
)

// MaxSize is the most that a block or a header of a stream may hold, and so the longest record.
const MaxSize = 128 << 20

// minRead is the least room that is offered to a read.
const minRead = 64 << 10

// Config says how to cut.
type Config struct {
	Records Records
	// Size is the most bytes of records in a block, unless one record is longer.
	Size int64
	// Count, if not zero, is the number of records in a block, whatever their size.
	Count int
	// HeaderLines at the start go before every block. In CSV they are rows.
	HeaderLines int
}

// A Block is a range of the input, which follows a header.
type Block struct {
	Header         []byte
	Offset, Length int64
	// Data holds the range, unless the block is from Parts. It is valid until the next block is asked for.
	Data []byte
}

// A cutter takes pieces from the front of a stream. Where it cuts does not depend on
// how the stream arrives.
type cutter struct {
	from   io.Reader
	buffer []byte
	data   []byte // the part of buffer that has been read and not yet taken
	offset int64  // of data in the stream
	ended  bool
}

// Stream yields the blocks of r. An error is the last thing yielded.
func Stream(r io.Reader, config Config) iter.Seq2[Block, error] {
	return func(yield func(Block, error) bool) {
		c := &cutter{from: r}
		header, err := c.takeHeader(config)
		for first := true; err == nil; first = false {
			block := Block{Header: header, Offset: c.offset}
			if config.Count > 0 {
				block.Data, err = c.takeRecords(config.Records, config.Count)
			} else {
				block.Data, err = c.takeUpTo(config.Records, int(config.Size))
			}
			block.Length = int64(len(block.Data))
			onlyHeader := first && len(header) > 0
			if err == nil && (block.Length == 0 && !onlyHeader || !yield(block, nil)) {
				return
			}
		}
		yield(Block{}, err)
	}
}

func (c *cutter) takeHeader(config Config) ([]byte, error) {
	if config.HeaderLines == 0 {
		return nil, nil
	}
	header, err := c.takeRecords(Records{End: Lines.End, CSVSeparators: config.Records.CSVSeparators}, config.HeaderLines)
	return bytes.Clone(header), err
}

// takeUpTo takes the records that fit in size bytes, or one that is longer.
func (c *cutter) takeUpTo(records Records, size int) ([]byte, error) {
	wanted := size + max(len(records.Start), 1) // shows whether a record starts, or anything follows
	for len(c.data) < wanted && !c.ended {
		err := c.read(wanted)
		if err != nil {
			return nil, err
		}
	}
	if len(c.data) <= size {
		return c.take(len(c.data)), nil
	}
	find := newFinder(records)
	end := find.last(c.data, size)
	if end < 0 {
		return c.takeRecords(records, 1)
	}
	return c.take(end), nil
}

// takeRecords takes count records, or all that is left.
func (c *cutter) takeRecords(records Records, count int) ([]byte, error) {
	find := newFinder(records)
	end := 0
	for found := 0; found < count; {
		next := find.next(c.data)
		switch {
		case next > MaxSize || next < 0 && len(c.data) > MaxSize:
			return nil, c.tooLong(found)
		case next >= 0:
			end = next
			found++
		case c.ended:
			return c.take(len(c.data)), nil
		default:
			err := c.read(min(2*len(c.data), MaxSize+1))
			if err != nil {
				return nil, err
			}
		}
	}
	return c.take(end), nil
}

// ErrTooLong marks a record, or a number of records, that no block can hold.
var ErrTooLong = fmt.Errorf("longer than %d MiB", MaxSize>>20)

func (c *cutter) tooLong(found int) error {
	if found == 0 {
		return fmt.Errorf("the record at byte %d is %w", c.offset, ErrTooLong)
	}
	return fmt.Errorf("the %d records from byte %d are %w", found+1, c.offset, ErrTooLong)
}

// read reads once. If data has reached the end of the buffer, it first moves to the start
// of one that has at least size bytes.
func (c *cutter) read(size int) error {
	if len(c.data) == cap(c.data) {
		size = max(size, len(c.data)+minRead)
		if size > len(c.buffer) {
			c.buffer = make([]byte, size)
		}
		c.data = c.buffer[:copy(c.buffer, c.data)]
	}
	n, err := c.from.Read(c.data[len(c.data):cap(c.data)])
	c.data = c.data[:len(c.data)+n]
	if errors.Is(err, io.EOF) {
		c.ended = true
		return nil
	}
	return err
}

func (c *cutter) take(n int) []byte {
	taken := c.data[:n:n]
	c.data = c.data[n:]
	c.offset += int64(n)
	return taken
}

// CanSeek reports whether Parts can cut by this Config. Counting records, or quotes,
// needs every byte.
func (c Config) CanSeek() bool { return c.Count == 0 && c.Records.CSVSeparators == "" }

// Parts yields the blocks of a file without their Data, and reads only near the cuts. A
// block ends with the record that takes it to Size, which may be any size.
func Parts(file io.ReaderAt, size int64, config Config) iter.Seq2[Block, error] {
	return func(yield func(Block, error) bool) {
		c := &cutter{from: io.NewSectionReader(file, 0, size)}
		header, err := c.takeHeader(config)
		if err != nil {
			yield(Block{}, err)
			return
		}
		buffer := make([]byte, 4<<10+len(config.Records.End+config.Records.Start))
		for start, more := c.offset, size > 0; more; more = start < size {
			end, err := recordEnd(file, size, min(size-start, config.Size)+start, config.Records, buffer)
			if !yield(Block{Header: header, Offset: start, Length: end - start}, err) || err != nil {
				return
			}
			start = end
		}
	}
}

// recordEnd returns the first offset from least on at which a record, or the file, ends.
func recordEnd(file io.ReaderAt, size, least int64, records Records, buffer []byte) (int64, error) {
	pattern := []byte(records.End + records.Start)
	overlap := int64(max(len(pattern)-1, 0))
	for at := max(0, least-int64(len(records.End))); least < size && at+overlap < size; at += int64(len(buffer)) - overlap {
		n, err := file.ReadAt(buffer[:min(int64(len(buffer)), size-at)], at)
		if err != nil {
			return 0, err
		}
		i := bytes.Index(buffer[:n], pattern)
		if i >= 0 {
			return at + int64(i+len(records.End)), nil
		}
	}
	return size, nil
}
