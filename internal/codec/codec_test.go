package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

// cross sends a value of one type, and receives another.
func cross[To, From any](v From) (To, error) {
	data, err := Marshal(v)
	if err != nil {
		var none To
		return none, err
	}
	return Unmarshal[To](data)
}

func errorOf[T any](_ T, err error) error { return err }

func survives[T any](t *testing.T, v T) {
	t.Helper()
	if got, err := cross[T](v); err != nil || !reflect.DeepEqual(got, v) {
		t.Errorf("%#v came back as %#v, %v", v, got, err)
	}
}

type Inner struct {
	Small int8
	Wide  uint64
}

type everything struct {
	Inner
	Text    string `json:"text,omitempty"`
	Data    []byte `json:"ignored" msgpack:"data"`
	Digest  [4]byte
	Pair    [2]int16
	Numbers []int
	Ratio   float32
	Flag    bool
	ByName  map[string][]Inner
	ByKey   map[Inner]*int32
}

func TestAnyValueComesBackEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Make[everything]().Draw(t, "value")
		if got, err := cross[everything](v); err != nil || !reflect.DeepEqual(got, v) {
			t.Fatalf("came back as %#v, %v", got, err)
		}
	})
}

type scalarsOnly struct {
	Flag  bool
	Count int `json:"n"`
	embeddedScalars
	Ratio float64
}

type embeddedScalars struct {
	Small float32
	Wide  int64
	Text  string
}

func TestShortcutAgreesWithThePlan(t *testing.T) {
	c, err := For[scalarsOnly]()
	if err != nil || c.flat == nil {
		t.Fatalf("no shortcut (%v)", err)
	}
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.Just(strings.Repeat("x", longString))).Draw(t, "text")
		inner := embeddedScalars{rapid.Float32().Draw(t, "small"), rapid.Int64().Draw(t, "wide"), text}
		v := scalarsOnly{rapid.Bool().Draw(t, "flag"), rapid.Int().Draw(t, "count"), inner, rapid.Float64().Draw(t, "ratio")}
		data, err := c.Append(new(Encoder), nil, &v)
		if want, _ := Marshal(v); err != nil || !bytes.Equal(data, want) {
			t.Fatalf("got %x, %v; want %x", data, err, want)
		}
		if rapid.Bool().Draw(t, "damaged") {
			data[rapid.IntRange(0, min(len(data), 100)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		}
		var got scalarsOnly
		err = c.Decode(new(Decoder), data, &got)
		want, wantErr := Unmarshal[scalarsOnly](data)
		if fmt.Sprint(got, err) != fmt.Sprint(want, wantErr) {
			t.Fatalf("got %v, %v; want %v, %v", got, err, want, wantErr)
		}
	})
}

func TestOneDecoderForManyValues(t *testing.T) {
	type sample struct {
		Labels map[string]string
		Scores []float64
		Names  []string
	}
	c, err := For[sample]()
	if err != nil {
		t.Fatal(err)
	}
	var d Decoder
	rapid.Check(t, func(t *rapid.T) {
		var got sample
		want := rapid.Make[sample]().Draw(t, "value")
		data, err := Marshal(want)
		if err := errors.Join(err, c.Decode(&d, data, &got)); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("came back as %#v, %v", got, err)
		}
	})
	if d.recent.table == nil {
		t.Error("no string was interned")
	}
}

func TestEncodingIsOrdinaryMsgpack(t *testing.T) {
	data, err := Marshal(everything{Inner: Inner{Small: -3}, Text: "é", Data: []byte{1}, Numbers: []int{300}})
	var got map[string]any
	if err := errors.Join(err, msgpack.Unmarshal(data, &got)); err != nil {
		t.Fatal(err)
	}
	if got["Small"] != int8(-3) || got["text"] != "é" || !bytes.Equal(got["data"].([]byte), []byte{1}) || got["Numbers"].([]any)[0] != uint16(300) {
		t.Errorf("the library reads %v", got)
	}
}

// A celsius keeps its value to itself, and has msgpack's own methods.
type celsius struct{ degrees int }

func (c celsius) EncodeMsgpack(e *msgpack.Encoder) error { return e.EncodeInt(int64(c.degrees)) }

func (c *celsius) DecodeMsgpack(d *msgpack.Decoder) (err error) {
	c.degrees, err = d.DecodeInt()
	return err
}

type moody struct{ Mood string }

func (m moody) MarshalMsgpack() ([]byte, error) {
	if m.Mood == "panic" {
		panic("in a mood")
	}
	return []byte(m.Mood), nil
}

func (*moody) UnmarshalMsgpack([]byte) error { return nil }

func TestAwkwardValuesSurvive(t *testing.T) {
	address, _ := url.Parse("https://user@example.com/a%20b?c#d")
	survives(t, "not \xff UTF-8")
	survives(t, struct{ None, Empty []int }{Empty: []int{}})
	survives(t, struct{ None, Empty []byte }{Empty: []byte{}})
	survives(t, complex(1.5, -2))
	survives(t, uint64(math.MaxUint64))
	survives(t, netip.MustParseAddr("fe80::1%eth0"))
	survives(t, netip.Addr{})
	survives(t, new(big.Int).Lsh(big.NewInt(1), 200))
	survives(t, address)
	survives(t, json.RawMessage(`{"a": 1}`))
	survives(t, []celsius{{-40}})
	survives(t, time.Time{})
	survives(t, struct {
		netip.Addr // whose methods must not stand in for the whole
		Port       int
	}{netip.MustParseAddr("::1"), 22})
	survives(t, map[string]any{
		"int": 300, "big": uint64(math.MaxUint64), "float": 2.0, "nil": nil, "bytes": []byte{0},
		"list": []any{true, "x"}, "map": map[string]any{}, "keys": map[any]any{1: "a"}, "time": time.Unix(5, 6).UTC(),
	})
}

func TestTimesKeepTheirZone(t *testing.T) {
	lisbon, err := time.LoadLocation("Europe/Lisbon")
	if err != nil {
		t.Fatal(err)
	}
	for _, zone := range []*time.Location{time.UTC, time.Local, lisbon, time.FixedZone("", 3723), time.FixedZone("UTC", -60)} {
		want := time.Date(2026, 1, 2, 3, 4, 5, 6, zone)
		got, err := cross[time.Time](want)
		if err != nil || got.String() != want.String() || got.AddDate(0, 6, 0).String() != want.AddDate(0, 6, 0).String() {
			t.Errorf("%v came back as %v, %v", want, got, err)
		}
	}
}

func TestOtherLanguagesFormsAreUnderstood(t *testing.T) {
	type record struct {
		Count int
		Ratio float64
		Addr  netip.Addr
		At    time.Time
	}
	got, err := cross[record](map[string]any{"count": 2.0, "ratio": 3, "ADDR": "10.0.0.1", "at": "2026-01-02T03:04:05Z"})
	if want := (record{2, 3, netip.MustParseAddr("10.0.0.1"), time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)}); err != nil || got != want {
		t.Errorf("got %v, %v", got, err)
	}
}

type chain struct{ Next *chain }

func TestWhatWouldBeLostIsRefused(t *testing.T) {
	cycle, loop := new(chain), map[string]any{}
	cycle.Next, loop["self"] = cycle, loop
	for want, err := range map[string]error{
		"field Small: 300 does not fit in int8":      errorOf(cross[Inner](map[string]int{"Small": 300})),
		"field Small: want a whole number, got text": errorOf(cross[Inner](map[string]string{"Small": "3"})),
		"want a list, got a map":                     errorOf(cross[[]int](Inner{})),
		"-1 does not fit in uint":                    errorOf(cross[uint](-1)),
		"does not fit in int64":                      errorOf(cross[int64](uint64(math.MaxUint64))),
		"2.5 is not a whole number":                  errorOf(cross[int](2.5)),
		"does not fit in float32":                    errorOf(cross[float32](1e300)),
		"does not fit in float64":                    errorOf(cross[float64](1<<53 + 1)),
		"a length of 3 does not fit":                 errorOf(cross[[2]int]([]int{1, 2, 3})),
		`has no field "Extra"`:                       errorOf(cross[Inner](map[string]int{"Extra": 1})),
		"comes twice":                                errorOf(cross[map[int]int](map[any]int{1: 1, 1.0: 2})),
		"field A.b: it is unexported":                errorOf(For[[]struct{ A struct{ b int } }]()),
		"field Err: error is an interface":           errorOf(For[struct{ Err error }]()),
		"chan int cannot leave":                      errorOf(For[map[string]chan int]()),
		"also called": errorOf(For[struct {
			Inner
			Small int
		}]()),
		"field Next.Next.Next.Next.Next.Next.Next.Next.…: value is cyclic": errorOf(Marshal(cycle)),
		"nested more than 10000":        errorOf(Marshal(loop)),
		"larger than the limit":         errorOf(Marshal(make([]struct{}, 1<<40))),
		"panic: in a mood":              errorOf(Marshal(moody{"panic"})),
		"not write exactly one msgpack": errorOf(Marshal(moody{"two"})),
		"1 bytes follow":                errorOf(Unmarshal[int]([]byte{1, 2})),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDepthJustBelowAndAboveTheLimit(t *testing.T) {
	nest := func(depth int) []byte { return append(bytes.Repeat([]byte{0x91}, depth), 0xc0) }
	type tree []tree
	deepest, err := Unmarshal[tree](nest(MaxDepth))
	loose, looseErr := Unmarshal[any](nest(MaxDepth))
	if err := errors.Join(err, looseErr, errorOf(Marshal(deepest)), errorOf(Marshal(loose))); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	for _, err := range []error{errorOf(Unmarshal[tree](nest(MaxDepth + 1))), errorOf(Marshal(tree{deepest})), errorOf(Marshal([]any{loose})), errorOf(Unmarshal[any](nest(1 << 24))), errorOf(Unmarshal[celsius](nest(1 << 24)))} {
		if !errors.Is(err, errTooDeep) {
			t.Errorf("past the limit: %v", err)
		}
	}
}

func TestLengthPrefixBuysNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, code := range []byte{0xdd, 0xdf, 0xdb, 0xc6, 0xc9} { // array, map, string, bytes, extension
		data := []byte{code, 0xff, 0xff, 0xff, 0xff, 1}
		if err := errorOf(Unmarshal[any](data)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%x: %v", data, err)
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("%d bytes were allocated", after.TotalAlloc-before.TotalAlloc)
	}
}

// Foreign bytes are refused, or else give a value that survives another trip.
func FuzzDecode(f *testing.F) {
	for _, v := range []any{everything{Text: "a", ByName: map[string][]Inner{"k": {{1, 2}}}}, []any{1.5, nil, time.Unix(1, 2).In(time.FixedZone("z", 60))}} {
		data, err := Marshal(v)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		stable[any](t, data)
		stable[everything](t, data)
		stable[[]celsius](t, data)
	})
}

func stable[T any](t *testing.T, data []byte) {
	v, err := Unmarshal[T](data)
	if err != nil {
		if strings.Contains(err.Error(), "panic") {
			t.Fatal(err)
		}
		return
	}
	if _, err := cross[T](v); err != nil {
		t.Fatalf("%#v was accepted, and then: %v", v, err)
	}
}
