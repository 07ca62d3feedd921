package codec

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
)

// These types have marshalers that lose data, each of another kind.
type (
	account   struct{ User, Password string } // JSON hides the password
	password  string                          // text hides it
	colour    int                             // text knows only one
	rounded   struct{ Value float64 }         // binary keeps the whole part
	firstOnly []int                           // msgpack keeps the first element
	vault     struct{ label, secret string }  // JSON hides the secret, and nothing else can reach it
)

func (a account) MarshalJSON() ([]byte, error) { return json.Marshal([]string{a.User, "***"}) }

func (a *account) UnmarshalJSON(b []byte) error {
	return json.Unmarshal(b, &[]*string{&a.User, &a.Password})
}

func (password) MarshalText() ([]byte, error) { return []byte("***"), nil }

func (p *password) UnmarshalText(b []byte) error {
	*p = password(b)
	return nil
}

func (c colour) MarshalText() ([]byte, error) {
	if c == 1 {
		return []byte("red"), nil
	}
	return []byte("unknown"), nil
}

func (c *colour) UnmarshalText(b []byte) error {
	if string(b) == "red" {
		*c = 1
	}
	return nil
}

func (r rounded) MarshalBinary() ([]byte, error) { return []byte{byte(r.Value)}, nil }

func (r *rounded) UnmarshalBinary(b []byte) error {
	r.Value = float64(b[0])
	return nil
}

func (f firstOnly) MarshalMsgpack() ([]byte, error) {
	return msgpack.Marshal([]int(f[:min(len(f), 1)]))
}

func (f *firstOnly) UnmarshalMsgpack(b []byte) error { return msgpack.Unmarshal(b, (*[]int)(f)) }

func (v vault) MarshalJSON() ([]byte, error) { return json.Marshal(v.label) }

func (v *vault) UnmarshalJSON(b []byte) error { return json.Unmarshal(b, &v.label) }

// An envelope's JSON knows which type is under its any.
type envelope struct{ Body any }

func (e envelope) MarshalJSON() ([]byte, error) { return json.Marshal(e.Body) }

func (e *envelope) UnmarshalJSON(b []byte) error {
	var body Inner
	err := json.Unmarshal(b, &body)
	e.Body = body
	return err
}

// A folded is equal to another whatever the letter case, which its text drops.
type folded struct{ text string }

func (f folded) Equal(other folded) bool { return strings.EqualFold(f.text, other.text) }

func (f folded) MarshalText() ([]byte, error) { return []byte(strings.ToLower(f.text)), nil }

func (f *folded) UnmarshalText(b []byte) error {
	f.text = string(b)
	return nil
}

func TestMarshalersLoseNothing(t *testing.T) {
	survives(t, account{"ann", "hunter2"})
	survives(t, []password{"hunter2", "***", ""})
	survives(t, map[colour]colour{1: 7, 8: 0})
	survives(t, rounded{2.5})
	survives(t, []firstOnly{{1, 2}, {3}, {}, nil})
	survives(t, vault{label: "no secret"})
	survives(t, envelope{Inner{1, 2}})
	survives(t, net.IPv4(10, 0, 0, 1).To4())
	survives(t, url.URL{Scheme: "https", User: url.UserPassword("a", ""), Host: "example.com", Path: "no slash"})
	survives(t, regexp.MustCompile(`^a+(b|c)*\d$`))
	survives(t, slog.LevelWarn+1)
	if got, err := cross[folded](folded{"Ab"}); err != nil || got.text != "ab" {
		t.Errorf("a type's own Equal was not heeded: %v, %v", got, err)
	}
	third := new(big.Float).SetPrec(200).SetMode(big.ToZero).Quo(big.NewFloat(1), big.NewFloat(3))
	if got, err := cross[*big.Float](third); err != nil || got.Cmp(third) != 0 || got.Prec() != 200 || got.Mode() != big.ToZero {
		t.Errorf("%v came back as %v, %v", third, got, err)
	}
}

func TestMarshalerThatLosesWhatOnlyItCanReachIsRefused(t *testing.T) {
	for want, err := range map[string]error{
		"codec.vault would arrive changed by its MarshalJSON (field secret": errorOf(Marshal(vault{"a", "b"})),
		"regexp.Regexp would arrive changed by its MarshalText":             errorOf(Marshal(regexp.MustCompilePOSIX("a|ab"))),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFaithfulMarshalerKeepsItsFormForOtherLanguages(t *testing.T) {
	got, err := cross[any]([]any{colour(1), account{"ann", "x"}, password("p")})
	want := []any{"red", map[string]any{"User": "ann", "Password": "x"}, "p"}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v", got, err)
	}
}

func TestFieldHiddenFromJSON(t *testing.T) {
	type request struct {
		Kept   int
		Token  string     `json:"-"`
		Sent   string     `json:"-" msgpack:"sent"`
		Left   string     `json:"-" msgpack:"-"`
		Done   chan int   `json:"-"`
		Lock   sync.Mutex `json:"-"`
		cached []int      `msgpack:"-"`
	}
	got, err := cross[*request](&request{Kept: 1, Sent: "a", Left: "b", Done: make(chan int), cached: []int{1}})
	if err != nil || !reflect.DeepEqual(got, &request{Kept: 1, Sent: "a"}) {
		t.Errorf("got %v, %v", got, err)
	}
	_, err = Marshal(&request{Token: "secret"})
	for _, want := range []string{"field Token", `msgpack:"-"`, `msgpack:"name"`} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPointerToNilIsNotNil(t *testing.T) {
	survives(t, new([]int))
	survives(t, new(new(map[string]int)))
	survives(t, []**int{nil, new(*int), new(new(1))})
}

func TestFixedZoneWithALocationsNameStaysFixed(t *testing.T) {
	want := time.Date(2026, 1, 2, 3, 4, 5, 6, time.FixedZone("CET", 3600))
	got, err := cross[time.Time](want)
	if err != nil || got.AddDate(0, 6, 0).String() != want.AddDate(0, 6, 0).String() {
		t.Errorf("half a year after %v is %v, %v", want, got.AddDate(0, 6, 0), err)
	}
}

func TestPortableLocalTimeIsAStandardTimestamp(t *testing.T) {
	c, err := For[time.Time]()
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now().Round(0)
	data, err := c.Portable().Append(new(Encoder), nil, &now)
	var theirs time.Time
	if err := errors.Join(err, msgpack.Unmarshal(data, &theirs)); err != nil || !theirs.Equal(now) {
		t.Errorf("the library reads %v as %v, %v", now, theirs, err)
	}
	if ours, err := Unmarshal[time.Time](data); err != nil || ours != now {
		t.Errorf("%v came back as %v, %v", now, ours, err)
	}
}

func TestProtobufMessages(t *testing.T) {
	type messages struct {
		Set, Empty, Nil *durationpb.Duration
		Loose           []*structpb.Value
	}
	want := messages{Set: durationpb.New(time.Hour), Empty: new(durationpb.Duration), Loose: []*structpb.Value{structpb.NewNumberValue(math.Inf(1))}}
	got, err := cross[messages](want)
	if err != nil || !proto.Equal(got.Set, want.Set) || got.Empty == nil || got.Nil != nil || !proto.Equal(got.Loose[0], want.Loose[0]) {
		t.Errorf("got %v, %v", got, err)
	}
}

type (
	shape  interface{ sides() int }
	square struct{}
)

func (square) sides() int { return 4 }

var shapeRegistration = Register(
	func(s shape) ([]byte, error) { return []byte{byte(s.sides())}, nil },
	func(b []byte) (shape, error) {
		if b[0] != 4 {
			return nil, fmt.Errorf("no shape has %d sides", b[0])
		}
		return square{}, nil
	})

func TestRegisteredInterface(t *testing.T) {
	if shapeRegistration != nil {
		t.Fatal(shapeRegistration)
	}
	survives(t, []shape{square{}, nil})
	if _, err := cross[shape]([]byte{3}); err == nil || err.Error() != "no shape has 3 sides" {
		t.Errorf("got %v", err)
	}
	survives(t, []Inner{})
	if err := Register(Marshal[Inner], Unmarshal[Inner]); err == nil {
		t.Error("a type was registered after its first use")
	}
}

// Stored is a value with each form that the first release wrote to a queue.
type Stored struct {
	Account  account
	Password password
	Colour   colour
	Rounded  rounded
	First    firstOnly
	Float    *big.Float
	Int      *big.Int
	Addr     netip.Addr
	URL      *url.URL
	Value    *structpb.Value
	Times    []time.Time
	Loose    any
}

func TestValuesOfTheFirstReleaseDecode(t *testing.T) {
	data, err := hex.DecodeString(firstRelease)
	if err != nil {
		t.Fatal(err)
	}
	got, err := Unmarshal[Stored](data)
	if err != nil {
		t.Fatal(err)
	}
	text := fmt.Sprintln(got.Account, got.Password, got.Colour, got.Rounded, got.First, got.Float, got.Int, got.Addr, got.URL, got.Value.GetStringValue(), got.Times, got.Loose)
	const want = "{ann ***} *** 1 {2} [7] 1.5 -12 ::1 https://u:p@example.com/a v " +
		"[0001-01-01 00:00:00 +0000 UTC 1970-01-01 00:00:00 +0000 UTC 2026-07-01 01:00:00.000000005 +0100 WEST] map[k:[1 2.5 <nil>]]\n"
	if text != want {
		t.Errorf("got  %swant %s", text, want)
	}
}

// firstRelease is a Stored, as the codec of commit f42f4fa wrote it.
const firstRelease = "" +
	"8ca74163636f756e74ad5b22616e6e222c222a2a2a225da850617373776f7264a32a2a2aa6436f6c6f7572a3726564a7526f756e646564c40102a546" +
	"697273749107a5466c6f6174a3312e35a3496e74a32d3132a441646472c41000000000000000000000000000000001a355524cc41968747470733a2f" +
	"2f753a70406578616d706c652e636f6d2f61a556616c7565a3227622a554696d657393c70cff00000000fffffff1886e0900d6ff00000000c71d0100" +
	"0000006a4458800000000500000e104575726f70652f4c6973626f6ea54c6f6f736581a16b9301cb4004000000000000c0"
