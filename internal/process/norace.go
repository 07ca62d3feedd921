//go:build !race

package process

const raceDetector = false

// ReportRace does nothing without the race detector.
func ReportRace() {}
