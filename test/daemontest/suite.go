package daemontest

import (
	"testing"

	"github.com/bossworker/bossworker/client"
)

// A fixture is what one test of the suite runs on.
type fixture struct {
	pool   *client.Pool
	socket string // of the pool's daemon, if it has one
	jobs   Tracker
	// enqueue makes submit use Enqueue instead of a group.
	enqueue bool
}

// A suiteTest is a test, and the pool that it needs.
type suiteTest struct {
	config client.Config
	run    func(*testing.T, *fixture)
}

func workers(n int) client.Config { return client.Config{Workers: n} }

// daemonTests need a queue or a socket.
var daemonTests = map[string]suiteTest{
	"JobsOutliveTheirSubmitter":   {workers(2), jobsOutliveTheirSubmitter},
	"ManyTinyJobs":                {workers(2), manyTinyJobs},
	"ManySubmittersAtOnce":        {workers(2), manySubmittersAtOnce},
	"EachKindOfEnd":               {workers(2), eachKindOfEnd},
	"Key":                         {workers(1), key},
	"Refusals":                    {workers(1), refusals},
	"Cancel":                      {workers(1), cancel},
	"Priorities":                  {workers(1), priorities},
	"Listing":                     {workers(1), listing},
	"Output":                      {workers(1), output},
	"LargeValues":                 {workers(1), largeValues},
	"SubmittersTakeTurns":         {workers(1), submittersTakeTurns},
	"LimitHoldsUpNoOtherTask":     {workers(2), limitHoldsUpNoOtherTask},
	"Dependencies":                {workers(2), dependencies},
	"GraphOfTasks":                {workers(2), graphOfTasks},
	"RemoveByLabel":               {workers(1), removeByLabel},
	"NotBefore":                   {workers(1), notBefore},
	"PauseAndPrioritize":          {workers(1), pauseAndPrioritize},
	"RetryWithANewSecret":         {workers(1), retryWithANewSecret},
	"RetryAfterADependencyIsGone": {workers(1), retryAfterADependencyIsGone},
	"ResizeAndStop":               {workers(1), resizeAndStop},
	"CloseTouchesOnlyItsOwnJobs":  {workers(2), closeTouchesOnlyItsOwnJobs},
	"EndlessClientDelaysNobody":   {workers(1), endlessClientDelaysNobody},
	"ClientThatStopsReading":      {workers(1), clientThatStopsReading},
}

// Run runs the tests of the queue through Dial, on a daemon that this package's own
// tests do not cover, such as one on three servers. Serve starts a daemon with an
// empty queue that lasts as long as its test, and returns the socket.
func Run(t *testing.T, serve func(*testing.T, client.Config) (socket string)) {
	runAll(t, daemonTests, func(t *testing.T, config client.Config) *fixture {
		socket := serve(t, config)
		return &fixture{pool: Dial(t, socket), socket: socket}
	})
}

func runAll(t *testing.T, tests map[string]suiteTest, open func(*testing.T, client.Config) *fixture) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			jobs := NewTracker(t) // first, so that it is removed after the workers have ended
			f := open(t, test.config)
			f.jobs = jobs
			test.run(t, f)
		})
	}
}
