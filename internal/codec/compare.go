package codec

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"unsafe"
)

var errDiffers = errors.New("the value differs")

// compare returns where a copy differs from its original, or nil. Both are addressable.
//
// Unless it is strict, it overlooks what is likely to be a type's private business:
// nil against empty, locks, and whatever the type's own Equal or Cmp overlooks. It is
// strict when a difference costs only another encoding, and not a refused value.
func compare(original, copied reflect.Value, strict bool) error {
	c := comparison{strict: strict}
	return c.values(original, copied)
}

type comparison struct {
	strict bool
	// The pairs of pointers, maps and slices that are or have been compared, since a
	// marshaler may well handle a value with a cycle.
	seen map[pair]bool
}

type pair struct {
	a, b unsafe.Pointer
	t    reflect.Type
}

func differsUnless(same bool) error {
	if same {
		return nil
	}
	return errDiffers
}

func (c *comparison) values(a, b reflect.Value) error {
	if !c.strict {
		if same, known := ownVerdict(a, b); known {
			return differsUnless(same)
		}
	}
	switch a.Kind() {
	case reflect.Struct:
		return c.fields(a, b)
	case reflect.Array:
		return c.elements(a, b)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return c.references(a, b)
	case reflect.Interface:
		if a.IsNil() || b.IsNil() || a.Elem().Type() != b.Elem().Type() {
			return differsUnless(a.IsNil() && b.IsNil())
		}
		return c.values(addressable(a.Elem()), addressable(b.Elem()))
	case reflect.Float32, reflect.Float64:
		return differsUnless(sameFloat(a.Float(), b.Float()))
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return nil // these hold no data that could have travelled
	default:
		return differsUnless(a.Equal(b))
	}
}

func sameFloat(a, b float64) bool {
	return math.Float64bits(a) == math.Float64bits(b) || (math.IsNaN(a) && math.IsNaN(b))
}

// ownVerdict asks a struct's Equal or Cmp method, if it has one that takes its own type.
func ownVerdict(a, b reflect.Value) (same, known bool) {
	if a.Kind() != reflect.Struct {
		return false, false
	}
	if a.Type().PkgPath() == "sync" {
		return true, true
	}
	// The names are constants so that the linker can still drop unused methods.
	for _, method := range []reflect.Value{a.Addr().MethodByName("Equal"), a.Addr().MethodByName("Cmp")} {
		if !method.IsValid() || method.Type().NumIn() != 1 || method.Type().NumOut() != 1 {
			continue
		}
		other := b
		if method.Type().In(0) != b.Type() {
			other = b.Addr()
		}
		if method.Type().In(0) != other.Type() {
			continue
		}
		switch verdict := method.Call([]reflect.Value{other})[0]; verdict.Kind() {
		case reflect.Bool:
			return verdict.Bool(), true
		case reflect.Int:
			return verdict.Int() == 0, true
		}
	}
	return false, false
}

func (c *comparison) fields(a, b reflect.Value) error {
	for i := range a.NumField() {
		f := a.Type().Field(i)
		if leftBehind(f) {
			continue
		}
		if err := c.values(exposed(a.Field(i)), exposed(b.Field(i))); err != nil {
			return inField(f.Name, err)
		}
	}
	return nil
}

// exposed returns a field such that its methods can be called, though it be unexported.
func exposed(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func (c *comparison) references(a, b reflect.Value) error {
	isPointer := a.Kind() == reflect.Pointer
	switch {
	case (c.strict || isPointer) && a.IsNil() != b.IsNil(), !isPointer && a.Len() != b.Len():
		return errDiffers
	case a.UnsafePointer() == b.UnsafePointer():
		return nil
	}
	key := pair{a.UnsafePointer(), b.UnsafePointer(), a.Type()}
	if c.seen[key] {
		return nil
	}
	if c.seen == nil {
		c.seen = map[pair]bool{}
	}
	c.seen[key] = true
	switch a.Kind() {
	case reflect.Pointer:
		return c.values(a.Elem(), b.Elem())
	case reflect.Slice:
		return c.elements(a, b)
	default:
		return c.entries(a, b)
	}
}

func (c *comparison) elements(a, b reflect.Value) error {
	if a.Type().Elem().Kind() == reflect.Uint8 {
		return differsUnless(bytes.Equal(a.Bytes(), b.Bytes()))
	}
	for i := range a.Len() {
		if err := c.values(a.Index(i), b.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (c *comparison) entries(a, b reflect.Value) error {
	for key, value := range a.Seq2() {
		other := b.MapIndex(key)
		if !other.IsValid() {
			return errDiffers
		}
		if err := c.values(addressable(value), addressable(other)); err != nil {
			return err
		}
	}
	return nil
}
