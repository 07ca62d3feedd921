package queue

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

func values(t *testing.T, all ...any) *pb.Values {
	t.Helper()
	v := new(pb.Values)
	for _, value := range all {
		data, err := msgpack.Marshal(value)
		if err != nil {
			t.Fatal(err)
		}
		v.Sizes, v.Data = append(v.Sizes, uint32(len(data))), append(v.Data, data...)
	}
	return v
}

func TestBadSubmissionsAreRefusedWithTheCause(t *testing.T) {
	secret := values(t, map[string]int{"a": 1}).Data
	for want, spoil := range map[string]func(*pb.EnqueueRequest){
		"needs a task":                 func(r *pb.EnqueueRequest) { r.Spec = nil },
		"a submission needs a task":    func(r *pb.EnqueueRequest) { r.More = []*pb.Section{nil} },
		"match their sizes":            func(r *pb.EnqueueRequest) { r.Inputs.Sizes[0]++ },
		"attributes must match":        func(r *pb.EnqueueRequest) { r.Attributes = &pb.Attributes{Cpus: []uint32{1}} },
		"a key may have":               func(r *pb.EnqueueRequest) { r.Spec.Key = make([]byte, maxKey+1) },
		"a secret must be":             func(r *pb.EnqueueRequest) { r.Secret = values(t, "text").Data },
		"input 1 is not a struct":      func(r *pb.EnqueueRequest) { r.Secret = secret },
		"in the order of its jobs":     func(r *pb.EnqueueRequest) { r.Dependencies = []*pb.Dependencies{{Job: 2}} },
		"each job at most once":        func(r *pb.EnqueueRequest) { r.Dependencies = []*pb.Dependencies{{Job: 1}, {Job: 1}} },
		"must be listed in the order":  func(r *pb.EnqueueRequest) { r.Dependencies = []*pb.Dependencies{{Job: 1, Followers: 1}} },
		"input 1 may wait only for in": func(r *pb.EnqueueRequest) { r.Dependencies = []*pb.Dependencies{{Job: 1, AfterEnd: []uint32{1}}} },
	} {
		request := &pb.EnqueueRequest{Spec: &pb.Spec{Steps: once}, Inputs: values(t, map[string]int{}, nil)}
		spoil(request)
		if _, err := NewSubmission(request, epoch); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFollowersShareTheirDependenciesInAnyPartOfASubmission(t *testing.T) {
	request := &pb.EnqueueRequest{Spec: &pb.Spec{Steps: once}, Inputs: values(t, 0, 1, 2, 3, 4, 5)}
	request.Dependencies = []*pb.Dependencies{{Job: 1, Followers: 2, After: []uint32{0}}, {Job: 5, After: []uint32{4}}}
	submission, err := NewSubmission(request, epoch)
	if err != nil {
		t.Fatal(err)
	}
	const first = 10
	want := []span.Set{nil, {span.One(10)}, {span.One(10)}, {span.One(10)}, nil, {span.One(14)}}
	for from := uint64(first); from < first+6; from++ {
		part := span.Cut(submission.Jobs(first)[0], span.Span{From: from, To: first + 6})
		for _, r := range submission.Table(first, part).Runs {
			for id := r.Id; id < span.Of(r).To; id++ {
				if got := Awaited(r); !slices.Equal(got, want[id-first]) {
					t.Errorf("in the part from %d, job %d awaits %v, want %v", from, id, got, want[id-first])
				}
			}
		}
	}
}

func TestASecretsEntriesFollowThoseOfEachInput(t *testing.T) {
	wide := map[string]int{}
	for i := range 15 { // one more needs a longer header
		wide[fmt.Sprint(i)] = i
	}
	leased := &pb.Run{Id: 1, Count: 2, Spec: &pb.Spec{Steps: once}, Inputs: values(t, map[string]int{"own": 1, "env": 0}, wide)}
	r, err := Runnable(leased, values(t, map[string]int{"env": 7}).Data)
	if err != nil {
		t.Fatal(err)
	}
	for i, entries := range []int{2, 16} {
		var got map[string]int
		err := msgpack.Unmarshal(span.Cut(r, span.One(uint64(i+1))).Inputs.Data, &got)
		if err != nil || len(got) != entries || got["env"] != 7 {
			t.Errorf("input %d is %v (%v), want %d entries with env 7", i, got, err, entries)
		}
	}
}

func TestFeasibleLeavesJobsThatABossCouldNeverRun(t *testing.T) {
	r := &pb.Run{
		Id: 1, Count: 4, Spec: &pb.Spec{Steps: []*pb.Step{{Task: "a"}, {Task: "b"}}},
		Attributes: &pb.Attributes{Cpus: []uint32{0, 3, 2, 0}, Memory: []int64{0, 0, 100, 0}, Gpus: []uint32{0, 0, 0, 1}},
	}
	both := []string{"a", "b"}
	for want, abilities := range map[string]*pb.Abilities{
		"[]":            {Tasks: []string{"a"}, Cpus: 8, Gpus: 1},
		"[{1 5}]":       {Tasks: both, Cpus: 3, Gpus: 1},
		"[{1 2} {3 4}]": {Tasks: both, Cpus: 2, Memory: 100},
		"[{1 2} {4 5}]": {Tasks: both, Cpus: 2, Memory: 99, Gpus: 1},
	} {
		if got := fmt.Sprint(Feasible(r, abilities)); got != want {
			t.Errorf("with %v: got %s, want %s", abilities, got, want)
		}
	}
}
