package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/bossworker/bossworker/internal/codec"
)

func parseJSON(line string) (value any, err error) {
	decoder := json.NewDecoder(strings.NewReader(line))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the first")
	}
	return withNumbers(value)
}

// withNumbers keeps whole numbers whole, and exact.
func withNumbers(value any) (_ any, err error) {
	switch v := value.(type) {
	case json.Number:
		return codec.FromJSONNumber(v)
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = withNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key], err = withNumbers(v[key])
			if err != nil {
				break
			}
		}
	}
	return value, err
}

// toJSON writes any decoded value. What JSON lacks (other keys than strings, and
// numbers that are not finite) becomes strings.
func toJSON(value any) json.RawMessage {
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(jsonable(value)); err != nil {
		return toJSON(fmt.Sprint(value)) // a time past the year 9999
	}
	return json.RawMessage(strings.TrimSuffix(encoded.String(), "\n"))
}

func jsonable(value any) any {
	switch v := value.(type) {
	case float32:
		if f := float64(v); math.IsNaN(f) || math.IsInf(f, 0) {
			return fmt.Sprint(v)
		}
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return fmt.Sprint(v)
		}
	case []any:
		for i := range v {
			v[i] = jsonable(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = jsonable(v[key])
		}
	case map[any]any:
		named := make(map[string]any, len(v))
		for key := range v {
			named[fmt.Sprint(key)] = jsonable(v[key])
		}
		return named
	}
	return value
}
