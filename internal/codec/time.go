package codec

import (
	"encoding/binary"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A time in UTC is msgpack's own timestamp, which has no zone. Any other is an
// extension of ours: seconds (8 bytes), nanoseconds (4), the zone's offset in
// seconds (4), all big-endian, and then the location's name.
const (
	timestampExt = -1
	zonedExt     = 1
	zonedSize    = 16
)

func encodeTime(e *Encoder, v reflect.Value) error {
	t, _ := reflect.TypeAssert[time.Time](v)
	if t.Location() == time.UTC {
		return e.mp.EncodeTime(t)
	}
	_, offset := t.Zone()
	body := binary.BigEndian.AppendUint64(make([]byte, 0, 64), uint64(t.Unix()))
	body = binary.BigEndian.AppendUint32(body, uint32(t.Nanosecond()))
	body = binary.BigEndian.AppendUint32(body, uint32(offset))
	body = append(body, t.Location().String()...)
	if err := e.mp.EncodeExtHeader(zonedExt, len(body)); err != nil {
		return err
	}
	_, err := e.out.Write(body)
	return err
}

func decodeTime(d *Decoder, v reflect.Value) error {
	if d.takeNil() {
		return nil
	}
	var err error
	*v.Addr().Interface().(*time.Time), err = d.time()
	return err
}

func (d *Decoder) time() (time.Time, error) {
	if msgpcode.IsString(d.peek()) {
		text, err := d.view()
		if err != nil {
			return time.Time{}, err
		}
		return time.Parse(time.RFC3339Nano, string(text))
	}
	from := d.in.pos
	id, body, err := d.extension()
	switch {
	case err != nil:
		return time.Time{}, err
	case id == timestampExt:
		d.in.pos = from
		t, err := d.mp.DecodeTime()
		return t.UTC(), err
	case id == zonedExt && len(body) >= zonedSize:
		t := time.Unix(int64(binary.BigEndian.Uint64(body)), int64(binary.BigEndian.Uint32(body[8:])))
		return inZone(t, string(body[zonedSize:]), int(int32(binary.BigEndian.Uint32(body[12:])))), nil
	default:
		return time.Time{}, fmt.Errorf("msgpack extension %d is not a time", id)
	}
}

var locations sync.Map // name to *time.Location; loading one reads a file

// inZone puts t in the named location, if here too that has the given offset.
func inZone(t time.Time, name string, offset int) time.Time {
	location, known := locations.Load(name)
	if !known && name != "" {
		if loaded, err := time.LoadLocation(name); err == nil {
			location, known = loaded, true
			locations.Store(name, loaded)
		}
	}
	if known {
		t = t.In(location.(*time.Location))
		if _, here := t.Zone(); here == offset {
			return t
		}
	}
	return t.In(time.FixedZone(name, offset))
}
