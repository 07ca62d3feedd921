package codec

import (
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// A generator draws values of one type. Its losable values may be refused.
type generator struct {
	t    reflect.Type
	draw func(t *rapid.T, losable *bool) reflect.Value
}

func leaf[T any](values *rapid.Generator[T]) generator {
	return generator{reflect.TypeFor[T](), func(t *rapid.T, _ *bool) reflect.Value {
		return reflect.ValueOf(new(values.Draw(t, "leaf"))).Elem()
	}}
}

func made[T any]() generator { return leaf(rapid.Make[T]()) }

var leaves = []generator{
	made[bool](), made[int8](), made[int](), made[int64](), made[uint16](), made[uint64](), made[float32](), made[float64](),
	made[string](), made[[]byte](), made[[3]byte](), made[time.Duration](),
	made[account](), made[password](), made[colour](), made[rounded](), made[firstOnly](),
	leaf(rapid.Map(rapid.Float64(), func(f float64) complex128 { return complex(f, -f) })),
	leaf(rapid.Map(rapid.Make[[16]byte](), netip.AddrFrom16)),
	leaf(rapid.Map(rapid.Make[[4]byte](), func(b [4]byte) net.IP { return b[:] })),
	leaf(rapid.SampledFrom([]any{nil, true, -5, uint64(1 << 63), 2.0, "", []byte{}, []any{nil}, map[string]any{"a": 1}, map[any]any{1: 2}})),
	leaf(rapid.Custom(func(t *rapid.T) time.Time {
		zone := rapid.SampledFrom([]*time.Location{time.UTC, time.Local, time.FixedZone("", -3723), time.FixedZone("CET", 3600)}).Draw(t, "zone")
		return time.Unix(rapid.Int64Range(-1<<40, 1<<40).Draw(t, "seconds"), rapid.Int64Range(0, 1e9-1).Draw(t, "nanoseconds")).In(zone)
	})),
	{reflect.TypeFor[vault](), func(t *rapid.T, losable *bool) reflect.Value {
		v := vault{"label", rapid.SampledFrom([]string{"", "secret"}).Draw(t, "secret")}
		*losable = *losable || v.secret != ""
		return reflect.ValueOf(v)
	}},
}

var keys = []generator{made[string](), made[int8](), made[password](), made[colour](), made[Inner]()}

func drawType(t *rapid.T, depth int) generator {
	if depth == 0 {
		return leaves[rapid.IntRange(0, len(leaves)-1).Draw(t, "leaf")]
	}
	elem := drawType(t, rapid.IntRange(0, depth-1).Draw(t, "depth"))
	switch rapid.IntRange(0, 3).Draw(t, "kind") {
	case 0:
		return container(reflect.PointerTo(elem.t), func(t *rapid.T, v reflect.Value, losable *bool) {
			v.Set(reflect.New(elem.t))
			v.Elem().Set(elem.draw(t, losable))
		})
	case 1:
		return container(reflect.SliceOf(elem.t), func(t *rapid.T, v reflect.Value, losable *bool) {
			v.Set(reflect.MakeSlice(v.Type(), 0, 0))
			for range rapid.IntRange(0, 3).Draw(t, "length") {
				v.Set(reflect.Append(v, elem.draw(t, losable)))
			}
		})
	case 2:
		key := keys[rapid.IntRange(0, len(keys)-1).Draw(t, "key")]
		return container(reflect.MapOf(key.t, elem.t), func(t *rapid.T, v reflect.Value, losable *bool) {
			v.Set(reflect.MakeMap(v.Type()))
			for range rapid.IntRange(0, 3).Draw(t, "length") {
				v.SetMapIndex(key.draw(t, losable), elem.draw(t, losable))
			}
		})
	default:
		return drawStruct(t, elem, drawType(t, depth-1))
	}
}

// container returns a generator whose values are zero, or else filled.
func container(of reflect.Type, fill func(*rapid.T, reflect.Value, *bool)) generator {
	return generator{of, func(t *rapid.T, losable *bool) reflect.Value {
		v := reflect.New(of).Elem()
		if rapid.IntRange(0, 3).Draw(t, "fill") > 0 {
			fill(t, v, losable)
		}
		return v
	}}
}

func drawStruct(t *rapid.T, parts ...generator) generator {
	var fields []reflect.StructField
	for i, part := range parts {
		tag := rapid.SampledFrom([]string{"", `json:",omitempty"`, `json:"-"`, fmt.Sprintf(`json:"-" msgpack:"f%d"`, i)}).Draw(t, "tag")
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", i), Type: part.t, Tag: reflect.StructTag(tag)})
	}
	return container(reflect.StructOf(fields), func(t *rapid.T, v reflect.Value, losable *bool) {
		for i, part := range parts {
			v.Field(i).Set(part.draw(t, losable))
			*losable = *losable || (fields[i].Tag == `json:"-"` && !v.Field(i).IsZero())
		}
	})
}

func TestValueOfAnyTypeArrivesEqualOrIsRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			g := drawType(t, rapid.IntRange(0, 4).Draw(t, "depth"))
			p, err := planFor(g.t)
			if err != nil {
				t.Fatalf("%v: %v", g.t, err)
			}
			losable := false
			want, got := addressable(g.draw(t, &losable)), reflect.New(g.t).Elem()
			e := Encoder{limit: MaxSize}
			err = p.encode(&e, want)
			if err != nil && losable {
				continue
			}
			if err == nil {
				err = new(Decoder).decodeAll(e.buf, p, got)
			}
			if err != nil || !reflect.DeepEqual(got.Interface(), want.Interface()) {
				t.Fatalf("%#v came back as %#v, %v", want, got, err)
			}
		}
	})
}
