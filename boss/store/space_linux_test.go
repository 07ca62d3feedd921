package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
	"github.com/bossworker/bossworker/test/testproc"
)

// SmallDisk mounts an empty disk of so many MiB.
func SmallDisk(t *testing.T, size int) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%dm", size)); err != nil {
		testproc.Unavailable(t, "a small disk cannot be mounted: "+err.Error())
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return dir
}

func TestRunningJobsKeepTheirResultsWhenAnotherProgramFillsTheDisk(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{Dir: SmallDisk(t, 16)})
	h.enqueue(jobs(3))
	leases := h.lease(2)
	h.boss.allRunning.Store(true)
	filler := filepath.Join(h.options.Dir, "filler")
	h.equal("filling", os.WriteFile(filler, make([]byte, 16<<20), 0o600), "write "+filler+": no space left on device")
	h.write(1, 10, 10_000)
	h.finish(leases, ok)
	h.restart()
	h.equal("leased meanwhile", h.lease(1), "[]")
	h.equal("the trouble is shown", strings.Contains(string(h.summary().Trouble), "is full"), "true")
	h.equal("output", fmt.Sprint(h.output(1)), "100000 100000")
	h.equal("removed", h.control(pb.Action_ACTION_REMOVE, span.Set{span.One(2)}), "[{2 3}]")

	h.must(os.Remove(filler))
	h.finish(h.awaitLease(1), ok)
	h.equal("states, and trouble", []any{h.states(), h.summary().Trouble}, "[[ok ok] []]")
}

func TestLeasesAreRecalledWhenJobsTurnOutTooLargeForTheDisk(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{Dir: SmallDisk(t, 16)})
	h.enqueue(jobs(60))
	leases := h.lease(60)
	h.equal("leased at first", idsOf(leases), "[{1 61}]")
	h.write(1, 10, 100_000)
	h.finish([]*pb.Run{span.Cut(leases[0], span.One(1))}, ok)
	h.boss.returning.Wait()
	// A job is taken to need 2 MB, and about 13 MB may be used.
	h.equal("leased again", idsOf(h.lease(60)), "[{2 8}]")
}

func TestOutputLargerThanTheDiskShowsAGapAndCostsNoResult(t *testing.T) {
	t.Parallel()
	h := newHarness(t, Options{Dir: SmallDisk(t, 8)})
	h.enqueue(jobs(2))
	leases := h.lease(2)
	h.boss.allRunning.Store(true)
	h.write(1, 200, 64<<10)
	huge := resultOf(span.Cut(leases[0], span.One(2)), ok)
	huge.Outcome.Outputs = &pb.Values{Sizes: []uint32{8 << 20}, Data: make([]byte, 8<<20)}
	h.record(&queue.Changes{Results: []*pb.Run{huge, resultOf(span.Cut(leases[0], span.One(1)), ok)}})
	if kept, written := h.output(1); kept < 4<<20 || kept > 8<<20 || written != 200<<16 {
		t.Errorf("%d bytes are kept, of %d", kept, written)
	}
	h.equal("states", h.states(), "[ok failed]")

	h.must(h.store.expire(t.Context(), time.Now().Add(time.Hour)))
	h.enqueue(jobs(1))
	h.equal("leased after the expiry", idsOf(h.awaitLease(1)), "[{3 4}]")
}
