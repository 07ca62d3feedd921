package daemontest

import (
	"testing"

	"github.com/bossworker/bossworker/client"
)

func TestThePoolFromServeUsesOtherBosses(t *testing.T) {
	t.Parallel()
	queue := startNATS(t)(t)
	serve(t, queue, workers(1))
	outputs, err := Double.Map(limited(t), serve(t, queue, workers(-1)).pool, []int{1, 2})
	Equal(t, "results", []any{outputs, err}, "[[2 4] <nil>]")
}

func TestAChainWaitsForABossThatHasAllItsSteps(t *testing.T) {
	t.Parallel()
	jobs, queue := NewTracker(t), startNATS(t)(t)
	submitter := serve(t, queue, workers(-1)).pool
	id := Enqueue(t, submitter, client.Then(Act, client.Remote[string, string]("missing")), jobs.Job("chain"))[0]
	serve(t, queue, workers(1))
	Outcomes(t, submitter, Enqueue(t, submitter, Act, jobs.Job("plain"))...)
	Equal(t, "starts", jobs.Starts(), "[plain]")
	Equal(t, "state", Find(t, submitter, client.Query{IDs: []client.JobID{id}})[0].State, "queued")
}
