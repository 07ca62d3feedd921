// Package seeded is imported, for its effect, by every package with property tests.
// It fixes their seed, unless -rapid.seed gives another; 0 draws a fresh one.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // for its flags
)

func init() { _ = flag.Set("rapid.seed", "1") }
