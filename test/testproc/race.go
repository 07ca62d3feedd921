package testproc

import (
	"runtime/debug"
	"slices"
	"sync"
)

// RaceDetector reports whether this program was built with -race. Its processes then
// start slowly, and take several times the memory.
var RaceDetector = sync.OnceValue(func() bool {
	build, known := debug.ReadBuildInfo()
	return known && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
})
