package daemontest

// The old names, until no test uses them.
type (
	// Part is Script.
	Part = Script
	// Stage is Tracker.
	Stage = Tracker
)

// The old names, until no test uses them.
var (
	NewStage = NewTracker
	Fates    = Outcomes
)

// Part is Job.
func (s Tracker) Part(name string) Script { return s.Job(name) }
