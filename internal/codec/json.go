package codec

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// FromJSONNumber returns an int or a uint64 for a whole number, which so stays exact,
// and a float64 for one that is written with a point or an exponent.
func FromJSONNumber(number json.Number) (any, error) {
	text := number.String()
	if strings.ContainsAny(text, ".eE") {
		return number.Float64()
	}
	if n, err := strconv.Atoi(text); err == nil {
		return n, nil
	}
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n, nil
	}
	return nil, fmt.Errorf("the integer %.40s does not fit 64 bits; write it as a string, or with an exponent", text)
}
