// Package input reads lists and tables as people save them, lazily.
package input

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// MaxLine is the longest line that is read, far above what a command can take.
const MaxLine = 16 << 20

// chunkSize is small, since one item that is kept keeps its whole chunk in memory.
const chunkSize = 2 << 10

var errLongLine = fmt.Errorf("is longer than %d MiB", MaxLine>>20)

// ErrNUL marks a text line that holds a NUL byte.
var ErrNUL = errors.New("holds a NUL byte")

// Open opens a file of inputs; "-" is stdin. It also returns the name by which
// messages should call the file.
func Open(path string) (r io.ReadCloser, name string, err error) {
	if path == "-" {
		return io.NopCloser(os.Stdin), "stdin", nil
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, "", fmt.Errorf("cannot read %s: %w", path, text.WithoutPath(err))
	}
	return f, path, nil
}

// OpenLines opens a file of text; "-" is stdin. The file stays open for the rest of the
// program's life, since a pool's goroutine may still be blocked on it when a run ends.
func OpenLines(path string) (*Lines, error) { return OpenDelimited(path, "") }

// OpenDelimited is OpenLines for items that end in a delimiter, unless that is empty.
func OpenDelimited(path, delimiter string) (*Lines, error) {
	r, name, err := Open(path)
	if err != nil {
		return nil, err
	}
	if path == "-" && term.IsTerminal(syscall.Stdin) {
		fmt.Fprintln(os.Stderr, "bossworker: reading inputs from the terminal; Ctrl-D ends them")
	}
	if delimiter != "" {
		return NewDelimited(r, name, delimiter), nil
	}
	return NewLines(r, name), nil
}

// Lines reads one item at a time, and never waits for more than that item.
type Lines struct {
	name    string
	source  source
	scanner *bufio.Scanner
	text    bool   // false for delimited items, whose every byte counts
	end     string // what ends an item; in text, empty until the first line has ended
	scanned int    // how much of an unfinished item is known to hold no end
	number  int
	unread  []string // lines that Next is to return again
	// The scanner returns several short items at once, so that they share one allocation.
	chunk   string // those that Next has yet to return, with the ends between them
	inChunk bool   // there is one at least, which may be empty
	hasNUL  bool
	err     error
}

// NewLines reads text. A byte order mark is obeyed and dropped; without one,
// bytes pass as they are. Lines end in LF or CRLF, or in CR if the first does.
func NewLines(r io.Reader, name string) *Lines {
	l := &Lines{name: name, text: true}
	return l.start(&decoder{raw: r}, l.splitText)
}

// NewDelimited reads items that end in a delimiter, such as the NUL byte of find -print0.
func NewDelimited(r io.Reader, name, delimiter string) *Lines {
	l := &Lines{name: name, end: delimiter}
	return l.start(r, l.split)
}

func (l *Lines) start(r io.Reader, split bufio.SplitFunc) *Lines {
	l.source.r = r
	l.scanner = bufio.NewScanner(&l.source)
	l.scanner.Buffer(make([]byte, 64<<10), MaxLine+len("\r\n"))
	l.scanner.Split(split)
	return l
}

// Next returns the next line, blank or not. After false, see Err.
func (l *Lines) Next() (string, bool) {
	if len(l.unread) > 0 {
		line := l.unread[0]
		l.unread = l.unread[1:]
		l.number++
		return line, true
	}
	if l.err != nil {
		return "", false
	}
	if !l.inChunk && !l.scan() {
		return "", false
	}
	var line string
	line, l.chunk, l.inChunk = strings.Cut(l.chunk, cmp.Or(l.end, "\n")) // a first line with a NUL byte has no known end
	l.number++
	for l.text && strings.HasSuffix(line, "\r") {
		line = line[:len(line)-1]
	}
	switch {
	case len(line) > MaxLine:
		l.err = l.errorAt(l.number, errLongLine)
	case l.hasNUL && strings.Contains(line, "\x00"):
		l.err = l.errorAt(l.number, ErrNUL)
	default:
		return line, true
	}
	return "", false
}

// scan reads the next chunk, and reports whether there is one.
func (l *Lines) scan() bool {
	if l.scanner.Scan() {
		l.chunk = l.scanner.Text()
		l.hasNUL = strings.Contains(l.chunk, "\x00")
		return true
	}
	err := l.scanner.Err()
	if errors.Is(err, bufio.ErrTooLong) {
		l.err = l.errorAt(l.number+1, errLongLine)
	} else if err != nil {
		l.err = fmt.Errorf("cannot read %s: %w", l.name, text.WithoutPath(err))
	}
	return false
}

// Unread has Next return the lines that it returned last again.
func (l *Lines) Unread(lines ...string) {
	l.unread = slices.Concat(lines, l.unread)
	l.number -= len(lines)
}

// Number is the number, from 1, of the line that Next returned last.
func (l *Lines) Number() int { return l.number }

// Err is nil if the input was read to its end.
func (l *Lines) Err() error { return l.err }

// All yields the items that are not blank, and last any error.
func (l *Lines) All() iter.Seq2[string, error] { return l.items(false) }

// Verbatim is All with the blank items.
func (l *Lines) Verbatim() iter.Seq2[string, error] { return l.items(true) }

func (l *Lines) items(keepBlank bool) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		for line, ok := l.Next(); ok; line, ok = l.Next() {
			if !keepBlank && (line == "" || l.text && strings.TrimSpace(line) == "") {
				continue
			}
			if !yield(line, nil) {
				return
			}
		}
		if l.err != nil {
			yield("", l.err)
		}
	}
}

func (l *Lines) errorAt(number int, err error) error {
	return fmt.Errorf("%s: line %d %w", l.name, number, err)
}

// split returns a chunk: the first item, and those after it that end within chunkSize.
func (l *Lines) split(data []byte, atEOF bool) (int, []byte, error) {
	from := max(0, l.scanned-len(l.end)+1)
	if i := bytes.Index(data[from:], []byte(l.end)); i >= 0 {
		end := from + i
		if len(l.end) == 1 { // a longer one may overlap itself, and must be found from the left
			end = max(end, bytes.LastIndexByte(data[:min(len(data), chunkSize)], l.end[0]))
		}
		l.scanned = 0
		return end + len(l.end), data[:end], nil
	}
	if atEOF && len(data) > 0 && !l.source.failed { // half a name is not a name
		l.scanned = 0
		return len(data), data, nil
	}
	return l.await(data)
}

// await asks for more of an item. Text with a NUL byte gets no more: Next refuses
// it, and what find -print0 writes may never have a line end.
func (l *Lines) await(data []byte) (int, []byte, error) {
	if bytes.IndexByte(data[l.scanned:], 0) >= 0 {
		l.scanned = 0
		return len(data), data, nil
	}
	l.scanned = len(data)
	return 0, nil, nil
}

func (l *Lines) splitText(data []byte, atEOF bool) (int, []byte, error) {
	if l.end == "" {
		fresh := data[max(0, l.scanned-1):]
		switch {
		case bytes.IndexByte(fresh, '\n') >= 0: // so an earlier CR is part of a name
			l.end = "\n"
		case atEOF, bytes.IndexByte(bytes.TrimRight(fresh, "\r"), '\r') >= 0:
			l.end, l.scanned = "\r", 0
		default:
			return l.await(data)
		}
	}
	return l.split(data, atEOF)
}

// source notes a failed read, which a Scanner reports to its split function
// as the end of the input.
type source struct {
	r      io.Reader
	failed bool
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.r.Read(p)
	s.failed = err != nil && !errors.Is(err, io.EOF)
	return n, err
}

// decoder obeys a byte order mark. BOMOverride alone would hold back a first
// line of two bytes until a third arrived.
type decoder struct {
	raw     io.Reader
	decoded io.Reader
}

func (d *decoder) Read(p []byte) (int, error) {
	if d.decoded == nil {
		buffered := bufio.NewReader(d.raw)
		first, err := buffered.Peek(1)
		if err != nil {
			return 0, err
		}
		d.decoded = buffered
		if first[0] >= 0xef {
			d.decoded = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
		}
	}
	return d.decoded.Read(p)
}
