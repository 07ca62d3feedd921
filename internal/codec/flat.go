package codec

import (
	"bytes"
	"reflect"
	"unsafe"

	"github.com/tinylib/msgp/msgp"
)

// A flat is the shortcut for a whole value that is a scalar, or a struct of nothing else.
// It is empty for any other type.
type flat []flatPart

type flatPart struct {
	prefix []byte // a field's key, after the map's header if it is the first
	scalar scalar
	offset uintptr
}

// flatOf takes a type that has a plan.
func flatOf(t reflect.Type) flat {
	if s := scalarOf(t); s != noScalar {
		return flat{{scalar: s}}
	}
	if t.Kind() != reflect.Struct || encodesItself(t) {
		return nil
	}
	for f := range t.Fields() {
		if !f.Anonymous && scalarOf(f.Type) == noScalar {
			return nil // which saves planning the type again
		}
	}
	l, err := planner{}.layout(t)
	if err != nil || len(l.hidden) > 0 {
		return nil
	}
	var parts flat
	prefix := msgp.AppendMapHeader(nil, uint32(len(l.fields)))
	for _, f := range l.fields {
		if f.scalar == noScalar {
			return nil
		}
		parts = append(parts, flatPart{append(prefix, f.key...), f.scalar, f.offset})
		prefix = nil
	}
	return parts
}

func (f flat) append(buf []byte, value unsafe.Pointer) (_ []byte, ok bool) {
	for i := range f {
		part := &f[i]
		buf, ok = part.scalar.append(append(buf, part.prefix...), unsafe.Add(value, part.offset))
		if !ok {
			break
		}
	}
	return buf, ok
}

// parse may leave the value partly filled when it reports false.
func (f flat) parse(src []byte, value unsafe.Pointer) (ok bool) {
	for i := range f {
		part := &f[i]
		src, ok = bytes.CutPrefix(src, part.prefix)
		if ok {
			src, ok = part.scalar.parse(src, unsafe.Add(value, part.offset))
		}
		if !ok {
			break
		}
	}
	return ok && len(src) == 0
}
