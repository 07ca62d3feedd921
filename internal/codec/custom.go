package codec

import (
	"errors"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5/msgpcode"
	"google.golang.org/protobuf/proto"
)

var registered sync.Map // reflect.Type to plan

// Register has values of type T travel as the bytes that encode makes of them. The
// functions are trusted, and are not called for a nil T.
func Register[T any](encode func(T) ([]byte, error), decode func([]byte) (T, error)) error {
	return register[T](bytesPlan(encode, decode))
}

func register[T any](p plan) error {
	t := reflect.TypeFor[T]()
	if _, used := plans.Load(t); used {
		return errors.New("the type has been used without it already")
	}
	if _, twice := registered.LoadOrStore(t, p); twice {
		return errors.New("the type has a codec already")
	}
	return nil
}

// customPlan returns the plan of a type that is known to travel whole by other means
// than its fields: a registered type, a protobuf message, or one of a few standard types.
func customPlan(t reflect.Type) (plan, bool) {
	if p, ok := registered.Load(t); ok {
		return p.(plan), true
	}
	if isBlob(t) {
		return plan{encodeBlob, decodeBlob}, true
	}
	switch t {
	case reflect.TypeFor[time.Time]():
		return plan{encodeTime, decodeTime}, true
	case reflect.TypeFor[netip.Addr](), reflect.TypeFor[netip.AddrPort](), reflect.TypeFor[big.Int](), reflect.TypeFor[big.Rat]():
		// Their marshalers are exact, so they need no check.
		m, _ := marshalerOf(t)
		return m.plan, true
	case reflect.TypeFor[big.Float]():
		// Its text has neither its precision nor its rounding mode.
		return orText(t, viaMethods(binaryForm, (*big.Float).GobEncode, (*big.Float).GobDecode)), true
	case reflect.TypeFor[url.Userinfo]():
		// With this, a URL that its text would change can go field by field.
		return bytesPlan(encodeUserinfo, decodeUserinfo), true
	}
	if owns[proto.Message](t) {
		marshal := proto.MarshalOptions{AllowPartial: true}.Marshal
		unmarshal := func(m proto.Message, b []byte) error {
			return proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(b, m)
		}
		return orText(t, viaMethods(binaryForm, marshal, unmarshal)), true
	}
	return plan{}, false
}

// encodesItself reports whether t has another encoding than that of its fields.
func encodesItself(t reflect.Type) bool {
	_, custom := customPlan(t)
	_, marshals := marshalerOf(t)
	return custom || marshals
}

func bytesPlan[T any](encode func(T) ([]byte, error), decode func([]byte) (T, error)) plan {
	p := viaMethods(binaryForm,
		func(v *T) ([]byte, error) { return encode(*v) },
		func(v *T, b []byte) (err error) {
			*v, err = decode(b)
			return err
		})
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Interface, reflect.Pointer, reflect.Map, reflect.Slice, reflect.Func, reflect.Chan:
		return nested(p, true)
	default:
		return p
	}
}

// orText has p also read a string, if t has a text or JSON marshaler. So another
// language can send, say, an address as people write it.
func orText(t reflect.Type, p plan) plan {
	text, ok := textMarshalerOf(t)
	if !ok {
		return p
	}
	return plan{p.encode, func(d *Decoder, v reflect.Value) error {
		if msgpcode.IsString(d.peek()) {
			return text.plan.decode(d, v)
		}
		return p.decode(d, v)
	}}
}

type userinfo struct {
	Name, Password string
	HasPassword    bool
}

func encodeUserinfo(u url.Userinfo) ([]byte, error) {
	password, has := u.Password()
	return Marshal(userinfo{u.Username(), password, has})
}

func decodeUserinfo(b []byte) (url.Userinfo, error) {
	u, err := Unmarshal[userinfo](b)
	if u.HasPassword {
		return *url.UserPassword(u.Name, u.Password), err
	}
	return *url.User(u.Name), err
}

// ForWith is For, with the two functions of Register for the parts of type P. They
// hold for this codec alone.
func ForWith[T, P any](encode func(P) ([]byte, error), decode func([]byte) (P, error)) (Codec[T], error) {
	pl := planner{reflect.TypeFor[P](): new(bytesPlan(encode, decode))}
	p, err := pl.plan(reflect.TypeFor[T]())
	return Codec[T]{plan: p}, err
}
