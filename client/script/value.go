package script

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/bossworker/bossworker/internal/codec"
)

var errNotUTF8 = errors.New("JSON cannot hold a string that is not UTF-8")

func toValue(in any) (Value, error) {
	switch in := in.(type) {
	case string:
		return Value{Text, in}, nil
	case []byte:
		return Value{Bytes, string(in)}, nil
	}
	encoded, err := json.Marshal(in)
	if err != nil {
		return Value{}, err
	}
	// This escape is what encoding/json writes in place of a bad byte.
	data := string(encoded)
	if hasEscape(data, `\ufffd`) {
		return Value{}, errNotUTF8
	}
	return Value{JSON, data}, nil
}

func hasEscape(data, escape string) bool {
	return strings.Contains(strings.ReplaceAll(data, `\\`, ""), escape)
}

// fromValue decodes an answer into what out points to.
func fromValue(answer Value, out any) error {
	if answer.Kind == Text {
		return fromText(answer.Data, out)
	}
	if hasEscape(answer.Data, `\ud`) { // the adapters escape only a surrogate that has no partner
		return errNotUTF8
	}
	target := reflect.ValueOf(out).Elem()
	if answer.Data == "null" && !mayBeNull(target.Type()) {
		return fmt.Errorf("the function returned nothing, and not a %s", target.Type())
	}
	decoder := json.NewDecoder(strings.NewReader(answer.Data))
	decoder.DisallowUnknownFields()
	decoder.UseNumber()
	if err := decoder.Decode(out); err != nil {
		return err
	}
	return convertNumbers(target)
}

func fromText(text string, out any) error {
	switch out := out.(type) {
	case *string:
		*out = text
	case *[]byte:
		*out = []byte(text)
	case *any:
		*out = text
	default: // such as a time.Time
		if !utf8.ValidString(text) {
			return errNotUTF8
		}
		quoted, _ := json.Marshal(text) // a string cannot fail
		return json.Unmarshal(quoted, out)
	}
	return nil
}

func mayBeNull(t reflect.Type) bool {
	kind := t.Kind()
	return kind == reflect.Pointer || kind == reflect.Interface || kind == reflect.Map || kind == reflect.Slice || t.Size() == 0
}

// convertNumbers gives each number under an any the type that it has in other tasks.
// Left to itself, encoding/json would round large integers to float64.
func convertNumbers(v reflect.Value) (err error) {
	switch v.Kind() {
	case reflect.Interface:
		number, ok := v.Interface().(json.Number)
		if !ok {
			return convertNumbers(v.Elem())
		}
		converted, err := codec.FromJSONNumber(number)
		if err == nil {
			v.Set(reflect.ValueOf(converted))
		}
		return err
	case reflect.Pointer:
		return convertNumbers(v.Elem())
	case reflect.Struct:
		for n := 0; n < v.NumField() && err == nil; n++ {
			if field := v.Type().Field(n); field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct {
				err = convertNumbers(v.Field(n))
			}
		}
	case reflect.Slice, reflect.Array:
		for n := 0; n < v.Len() && err == nil; n++ {
			err = convertNumbers(v.Index(n))
		}
	case reflect.Map:
		element := reflect.New(v.Type().Elem()).Elem() // a map's own cannot be changed in place
		for entries := v.MapRange(); entries.Next() && err == nil; {
			element.Set(entries.Value())
			err = convertNumbers(element)
			v.SetMapIndex(entries.Key(), element)
		}
	}
	return err
}
