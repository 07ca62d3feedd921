package driver

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Field is a member of a job's JSON object. Its Value is a Bytes, or anything
// that encoding/json takes.
type Field struct {
	Name  string
	Value any
}

// Bytes is a JSON string of any size, which can be read more than once. If it
// is not UTF-8, a second member, NAME_base64, keeps the exact bytes.
type Bytes interface {
	Reader() io.Reader
}

// String is a string that is written as Bytes are.
type String string

// Reader reads s.
func (s String) Reader() io.Reader { return strings.NewReader(string(s)) }

// A JSONWriter writes one value a line, in flat memory. What it writes cannot drive a terminal.
type JSONWriter struct {
	out     *bufio.Writer // remembers an error until Flush
	encoder *json.Encoder
	encoded bytes.Buffer
	chunk   []byte
}

// NewJSONWriter returns a writer that passes each line on to w when it is complete.
func NewJSONWriter(w io.Writer) *JSONWriter {
	j := &JSONWriter{out: bufio.NewWriterSize(w, 64<<10), chunk: make([]byte, 64<<10)}
	j.encoder = json.NewEncoder(&j.encoded)
	j.encoder.SetEscapeHTML(false)
	return j
}

// Value writes anything that encoding/json takes.
func (j *JSONWriter) Value(value any) error {
	err := j.value(Field{Value: value})
	if err != nil {
		return err
	}
	_ = j.out.WriteByte('\n')
	return j.out.Flush()
}

func (j *JSONWriter) job(job *Job) error {
	return j.Object(append([]Field{
		{"seq", job.Seq},
		{"input", String(job.Input)},
		{"status", job.Status},
		{"error", job.Error},
		{"attempts", job.Attempts},
		{"duration_ms", text.Milliseconds(job.Duration)},
	}, job.Fields...)...)
}

// Object writes an object with the given members, in their order.
func (j *JSONWriter) Object(fields ...Field) error {
	_ = j.out.WriteByte('{')
	for i, field := range fields {
		if i > 0 {
			_ = j.out.WriteByte(',')
		}
		_, _ = j.out.WriteString(`"` + field.Name + `":`)
		if err := j.value(field); err != nil {
			return err
		}
	}
	_, _ = j.out.WriteString("}\n")
	return j.out.Flush()
}

func (j *JSONWriter) value(field Field) error {
	data, ok := field.Value.(Bytes)
	if !ok {
		encoded, err := j.encode(field.Value)
		_, _ = j.out.Write(encoded)
		return err
	}
	valid, err := j.text(data.Reader())
	if err != nil || valid {
		return err
	}
	_, _ = j.out.WriteString(`,"` + field.Name + `_base64":"`)
	encoder := base64.NewEncoder(base64.StdEncoding, j.out)
	if _, err := io.Copy(encoder, data.Reader()); err != nil {
		return err
	}
	_ = encoder.Close()
	return j.out.WriteByte('"')
}

// text writes r as a string, and reports whether it was all UTF-8.
func (j *JSONWriter) text(r io.Reader) (valid bool, err error) {
	valid = true
	_ = j.out.WriteByte('"')
	for held, more := 0, true; more; {
		n, err := io.ReadFull(r, j.chunk[held:])
		more = err == nil
		if !more && err != io.EOF && err != io.ErrUnexpectedEOF { //nolint:errorlint // ReadFull returns these bare
			return false, err
		}
		n += held
		cut := n
		if more { // the last character may go on in the next chunk
			for i := n - 1; i > n-utf8.UTFMax; i-- {
				if utf8.RuneStart(j.chunk[i]) {
					cut = i
					break
				}
			}
		}
		valid = valid && utf8.Valid(j.chunk[:cut])
		quoted, err := j.encode(string(j.chunk[:cut]))
		if err == nil {
			_, err = j.out.Write(quoted[1 : len(quoted)-1])
		}
		if err != nil {
			return false, err
		}
		held = copy(j.chunk, j.chunk[cut:n])
	}
	return valid, j.out.WriteByte('"')
}

func (j *JSONWriter) encode(value any) ([]byte, error) {
	j.encoded.Reset()
	err := j.encoder.Encode(value)
	return escapeC1(bytes.TrimSuffix(j.encoded.Bytes(), []byte("\n"))), err
}

// escapeC1 escapes U+0080 to U+009F, which encoding/json leaves and terminals obey.
func escapeC1(encoded []byte) []byte {
	const lead = 0xc2 // in UTF-8, of U+0080 to U+00BF; the next byte is the number
	if bytes.IndexByte(encoded, lead) < 0 {
		return encoded
	}
	escaped := make([]byte, 0, len(encoded))
	for i := 0; i < len(encoded); i++ {
		if encoded[i] == lead && i+1 < len(encoded) && encoded[i+1] < 0xa0 {
			i++
			escaped = fmt.Appendf(escaped, `\u%04x`, encoded[i])
		} else {
			escaped = append(escaped, encoded[i])
		}
	}
	return escaped
}
