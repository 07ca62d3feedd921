//go:build race

package process

const raceDetector = true

// ReportRace makes this process's race detector report a race, and so fail the
// running test and the exit status, as a race in a handler would have done had
// it run here.
func ReportRace() {
	var seeTheWorkersReportAbove int
	done := make(chan struct{})
	go func() {
		seeTheWorkersReportAbove++
		close(done)
	}()
	seeTheWorkersReportAbove++
	<-done
}
