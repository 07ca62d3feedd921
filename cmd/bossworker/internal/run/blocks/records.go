package blocks

import (
	"bytes"
	"strings"
)

// Records say where a stream may be cut: where End is followed by Start. If both are
// empty, it may be cut anywhere.
type Records struct {
	Start, End string
	// CSVSeparators, if not empty, make the records rows of CSV whose cells any of these
	// characters separate. A row ends at a line break outside quotes; Start and End are ignored.
	CSVSeparators string
}

// Lines are records that end in a line break.
var Lines = Records{End: "\n"}

// A finder finds the ends of the records in data that starts with a record, and may
// grow between calls. It looks at each byte about once.
type finder struct {
	records Records
	pattern []byte // End and Start
	offset  int    // where the search goes on

	quoted   bool // offset is within a quoted cell
	closedAt int  // the offset after the latest closing quote
}

func newFinder(records Records) finder {
	return finder{records: records, pattern: []byte(records.End + records.Start)}
}

// next returns the end of the next record, or -1 if data does not hold all of it.
func (f *finder) next(data []byte) int {
	if f.records.CSVSeparators != "" {
		return f.nextRow(data)
	}
	for f.offset <= len(data) {
		i := bytes.Index(data[f.offset:], f.pattern)
		if i < 0 {
			f.offset = max(f.offset, len(data)-len(f.pattern)+1)
			break
		}
		end := f.offset + i + len(f.records.End)
		f.offset = max(end, f.offset+i+1)
		if end > 0 {
			return end
		}
	}
	return -1
}

// last returns the end of the last record that ends within the first limit bytes, or -1.
func (f *finder) last(data []byte, limit int) int {
	data = data[:min(len(data), limit+len(f.records.Start))]
	if f.records.CSVSeparators != "" {
		last := -1
		for end := f.next(data); end > 0; end = f.next(data) {
			last = end
		}
		return last
	}
	i := bytes.LastIndex(data, f.pattern)
	if i < 0 || i+len(f.records.End) == 0 {
		return -1
	}
	return i + len(f.records.End)
}

func (f *finder) nextRow(data []byte) int {
	for f.offset < len(data) {
		line := data[f.offset:]
		lineBreak := bytes.IndexByte(line, '\n')
		if lineBreak >= 0 {
			line = line[:lineBreak+1]
		}
		lineEnd := f.offset + len(line)
		for quote := bytes.IndexByte(line, '"'); quote >= 0; quote = bytes.IndexByte(data[f.offset:lineEnd], '"') {
			f.offset += quote + 1
			f.passQuote(data[:f.offset-1])
		}
		f.offset = lineEnd
		if lineBreak >= 0 && !f.quoted {
			return lineEnd
		}
	}
	return -1
}

// passQuote notes a quote, given all that stands before it. One in the middle of a plain
// cell, such as a mark for inches, opens nothing.
func (f *finder) passQuote(before []byte) {
	if f.quoted {
		f.quoted, f.closedAt = false, len(before)+1
		return
	}
	doubled := len(before) == f.closedAt
	before = bytes.TrimRight(bytes.TrimPrefix(before, []byte("\ufeff")), " ")
	f.quoted = doubled || len(before) == 0 || strings.IndexByte(f.records.CSVSeparators, before[len(before)-1]) >= 0 || before[len(before)-1] == '\n'
}
