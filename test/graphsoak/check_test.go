package graphsoak

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bossworker/bossworker/client"
)

func TestEachCheckCanFail(t *testing.T) {
	jobs := []job{{NotBefore: time.Unix(0, 5)}, {After: []client.Node{0}}, {AfterEnd: []client.Node{1}}}
	const first, second, third = "started 0 5\nsucceeded 0 6\n", "started 1 7\nsucceeded 1 8\n", "started 2 9\nsucceeded 2 9\n"
	allOK := map[int]client.Record{0: {}, 1: {}, 2: {}}
	skipped := client.Record{Err: fmt.Errorf("%w%w", &client.JobError{Status: client.StatusSkipped}, client.ErrDependency)}
	for _, c := range []struct {
		log     string
		records map[int]client.Record
		want    string
	}{
		{first + second + third, allOK, "<nil>"},
		{second + first + third, allOK, "started before number 0 was ok"},
		{"removing 0 1\nretrying 1 2\n" + second + third, map[int]client.Record{1: {}, 2: {}}, "started before number 0 was ok"},
		{first + third + second, allOK, "started after a job that waits for its end"},
		{"started 0 4\nsucceeded 0 6\n" + second + third, allOK, "before its time"},
		{first + "paused 1 6\n" + second + third, allOK, "while it was paused"},
		{first + first + second + third, allOK, "twice unasked"},
		{first + second, allOK, "never succeeded"},
		{first + second + third, map[int]client.Record{0: {}, 1: {}}, "is lost"},
		{first + third, map[int]client.Record{0: {}, 1: skipped, 2: {}}, "though all that it waited for are ok"},
	} {
		if _, err := check(jobs, c.log, c.records); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("the log\n%sgave %v, want %s", c.log, err, c.want)
		}
	}
}
