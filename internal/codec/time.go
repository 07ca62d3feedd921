package codec

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/tinylib/msgp/msgp"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A time has one of three forms.
//
// In UTC it is msgpack's own timestamp, which has no zone, in its shortest form.
//
// For a portable codec, a local time is that timestamp in its 96-bit form although
// a shorter one would do. Every msgpack library reads it, and we can tell it from UTC.
//
// Any other is a zonedExt: seconds (8 bytes), nanoseconds (4), the zone's offset in
// seconds (4), all big-endian, and then the location's name. The name is followed by
// fixedMark if it is that of a fixed offset, which must not be looked up.
const (
	longTimestampSize = 12
	zonedSize         = 16
	fixedMark         = "\x00"
)

// hasShortForm reports whether a timestamp fits in fewer than 96 bits.
func hasShortForm(t time.Time) bool { return uint64(t.Unix())>>34 == 0 }

func encodeTime(e *Encoder, v reflect.Value) error {
	t, _ := reflect.TypeAssert[time.Time](v)
	location := t.Location()
	if location == time.UTC {
		e.buf = msgp.AppendTimeExt(e.buf, t)
		return nil
	}
	if e.portable && location == time.Local && hasShortForm(t) {
		e.buf = append(e.buf, msgpcode.Ext8, longTimestampSize, timestampExt&0xff)
		e.buf = binary.BigEndian.AppendUint32(e.buf, uint32(t.Nanosecond()))
		e.buf = binary.BigEndian.AppendUint64(e.buf, uint64(t.Unix()))
		return nil
	}
	abbreviation, offset := t.Zone()
	name := location.String()
	if name != "" && name == abbreviation {
		if start, end := t.ZoneBounds(); start.IsZero() && end.IsZero() {
			name += fixedMark
		}
	}
	if zonedSize+len(name) > 0xff {
		return fmt.Errorf("the name of a time's zone has %d bytes, which is too many", len(name))
	}
	e.buf = append(e.buf, msgpcode.Ext8, byte(zonedSize+len(name)), zonedExt)
	e.buf = binary.BigEndian.AppendUint64(e.buf, uint64(t.Unix()))
	e.buf = binary.BigEndian.AppendUint32(e.buf, uint32(t.Nanosecond()))
	e.buf = binary.BigEndian.AppendUint32(e.buf, uint32(offset))
	e.buf = append(e.buf, name...)
	return nil
}

func decodeTime(d *Decoder, v reflect.Value) error {
	if d.takeNil() {
		return nil
	}
	t, _ := reflect.TypeAssert[*time.Time](v.Addr())
	var err error
	*t, err = d.time()
	return err
}

func (d *Decoder) time() (time.Time, error) {
	switch id := d.nextExtension(); {
	case id == timestampExt:
		return d.timestamp()
	case id == zonedExt:
		return d.zonedTime()
	case msgpcode.IsString(d.peek()):
		text, err := d.view("a time")
		if err != nil {
			return time.Time{}, err
		}
		return time.Parse(time.RFC3339Nano, string(text))
	default:
		return time.Time{}, d.unexpected("a time")
	}
}

func (d *Decoder) timestamp() (time.Time, error) {
	long := d.peek() == msgpcode.Ext8 && d.rest[1] == longTimestampSize
	t, rest, err := msgp.ReadTimeUTCBytes(d.rest)
	if err != nil {
		return time.Time{}, fmt.Errorf("a timestamp is damaged: %w", err)
	}
	d.rest = rest
	if long && hasShortForm(t) {
		return t.Local(), nil
	}
	return t, nil
}

func (d *Decoder) zonedTime() (time.Time, error) {
	body, err := d.extension()
	if err != nil {
		return time.Time{}, err
	}
	if len(body) < zonedSize {
		return time.Time{}, fmt.Errorf("a time with a zone has only %d bytes", len(body))
	}
	t := time.Unix(int64(binary.BigEndian.Uint64(body)), int64(binary.BigEndian.Uint32(body[8:])))
	offset := int(int32(binary.BigEndian.Uint32(body[12:])))
	name := body[zonedSize:]
	if location := locationNamed(name); location != nil {
		t = t.In(location)
		if _, here := t.Zone(); here == offset {
			return t, nil
		}
	}
	return t.In(time.FixedZone(strings.TrimSuffix(string(name), fixedMark), offset)), nil
}

var locations sync.Map // name to *time.Location; loading one reads a file

// locationNamed returns the location that this machine knows by a name, or nil.
func locationNamed(name []byte) *time.Location {
	switch {
	case string(name) == "Local":
		return time.Local
	case len(name) == 0 || name[len(name)-1] == fixedMark[0]:
		return nil
	}
	if location, known := locations.Load(string(name)); known {
		return location.(*time.Location)
	}
	location, err := time.LoadLocation(string(name))
	if err != nil {
		return nil
	}
	locations.Store(string(name), location)
	return location
}
