//go:build race

package environment_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/client"
)

var racy = client.Define("racy", func(_ context.Context, n int) (int, error) {
	done := make(chan struct{})
	go func() {
		n++
		close(done)
	}()
	n++
	<-done
	return n, nil
})

func TestRaceInAHandlerFailsItsTest(t *testing.T) {
	if os.Getenv("RUN_RACY_JOB") != "" {
		pool, err := client.Start(client.Config{Workers: 1})
		must(t, err)
		defer pool.Close()
		_, _ = racy.Submit(t.Context(), pool, 1).Wait(t.Context()) // the test fails without looking
		return
	}
	t.Parallel()
	cmd := exec.Command(os.Args[0], "-test.run="+t.Name())
	cmd.Env = append(os.Environ(), "RUN_RACY_JOB=1", "GORACE=")
	out, err := cmd.CombinedOutput()
	for _, want := range []string{"WARNING: DATA RACE", "race_test.go", "--- FAIL", "race detected"} {
		if err == nil || !strings.Contains(string(out), want) {
			t.Fatalf("the output lacks %q (%v): %s", want, err, out)
		}
	}
}
