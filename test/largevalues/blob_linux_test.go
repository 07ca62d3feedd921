package largevalues

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/shm"
)

// A mixed value has blobs in many places, between parts that are large themselves.
type mixed struct {
	Before []byte
	Main   *client.Blob
	Text   string
	List   []*client.Blob
	Named  map[string]*client.Blob
	None   *client.Blob
}

type settings struct{ Model *client.Blob }

var (
	model []byte

	echoMixed = client.Define("mixed", func(_ context.Context, p mixed) (mixed, error) { return p, nil })
	upper     = client.Define("upper", func(_ context.Context, in *client.Blob) (*client.Blob, error) {
		out, err := client.NewBlob(len(in.Bytes()))
		copy(out.Bytes(), bytes.ToUpper(in.Bytes()))
		return out, err
	})
	writeToInput = client.Define("writeToInput", func(_ context.Context, in *client.Blob) (bool, error) {
		in.Bytes()[0] = 'x'
		return true, nil
	})
	countInModel = client.Define("count", func(_ context.Context, c byte) (int, error) { return bytes.Count(model, []byte{c}), nil })

	kept *client.Blob
	// swap returns the blob that it was given the time before.
	swap = client.Define("swap", func(_ context.Context, in *client.Blob) ([]byte, error) {
		before := kept
		defer before.Close()
		kept = in.Clone()
		return bytes.Clone(before.Bytes()), nil
	})
)

func init() {
	client.OnWorkerStart(func(_ context.Context, s settings) error {
		model = s.Model.Bytes()
		return nil
	})
}

func newMixed(t *testing.T) mixed {
	twice := blobOf(t, random(70_000))
	return mixed{
		Before: random(40_000), Main: blobOf(t, random(3*mib)), Text: strings.Repeat("text", 10_000),
		List: []*client.Blob{twice, blobOf(t, nil), twice}, Named: map[string]*client.Blob{"one": blobOf(t, random(1))},
	}
}

func checkAndClose(t *testing.T, p mixed) {
	t.Helper()
	same(t, "Before", p.Before, random(40_000))
	if len(p.List) != 3 || p.None != nil || p.List[1] == nil || len(p.Text) != 40_000 {
		t.Fatalf("the value has the list %v, the nil blob %v and %d bytes of text", p.List, p.None, len(p.Text))
	}
	for blob, size := range map[*client.Blob]int{p.Main: 3 * mib, p.List[0]: 70_000, p.List[1]: 0, p.List[2]: 70_000, p.Named["one"]: 1} {
		same(t, "a blob", blob.Bytes(), random(size))
		must(t, blob.Close())
	}
}

func TestBlobsAnywhereInAValue(t *testing.T) {
	eachPool(t, client.Config{Workers: 2}, func(t *testing.T, pool *client.Pool) {
		in := newMixed(t)
		future := client.Then(echoMixed, echoMixed).Submit(t.Context(), pool, in)
		checkAndClose(t, in)
		out, err := future.Wait(t.Context())
		must(t, err)
		if used := shm.InUse(os.Getpid()); used > 5*mib {
			t.Errorf("a blob of 3 MiB, passed on three times, takes %d bytes", used)
		}
		checkAndClose(t, out)

		small := blobOf(t, []byte("abc"))
		made := run(t, pool, client.Then(upper, upper), small)
		same(t, "a worker's blob", made.Bytes(), []byte("ABC"))
		must(t, made.Close())
		same(t, "a blob read as bytes", run(t, pool, client.Remote[*client.Blob, []byte]("echo"), small), []byte("abc"))
		must(t, small.Close())
		awaitEmptyArena(t)
	})
}

func TestBlobsWhereMemoryIsNotShared(t *testing.T) {
	out, err := echoMixed.Call(t.Context(), newMixed(t))
	must(t, err)
	checkAndClose(t, out)

	pool := dial(t, client.Config{Workers: 1})
	chain, in := client.Then(echoMixed, echoMixed), newMixed(t)
	ids, err := chain.Enqueue(t.Context(), pool, client.Filing{}, in)
	must(t, err)
	checkAndClose(t, in)
	result, err := chain.Await(t.Context(), pool, ids[0])
	must(t, errors.Join(err, result.Err))
	checkAndClose(t, result.Out)
}

func TestWildWriteChangesNoBlob(t *testing.T) {
	pool, blob := start(t, client.Config{Workers: 1, Env: []string{"GOTRACEBACK=none"}}), blobOf(t, []byte("abc"))
	if _, err := writeToInput.Submit(t.Context(), pool, blob).Wait(t.Context()); !errors.Is(err, client.ErrCrashed) {
		t.Errorf("a write to a received blob ended with %v", err)
	}
	same(t, "the blob", blob.Bytes(), []byte("abc"))
	must(t, blob.Close())
	if _, err := upper.Submit(t.Context(), pool, blob).Wait(t.Context()); !errors.Is(err, fs.ErrClosed) {
		t.Errorf("sending a closed blob ended with %v", err)
	}
}

func TestCloneOutlivesItsJob(t *testing.T) {
	pool := start(t, client.Config{Workers: 1})
	var before []byte
	for size := mib; size > mib-4; size-- {
		blob := blobOf(t, random(size))
		same(t, "the kept blob", run(t, pool, swap, blob), before)
		must(t, blob.Close())
		before = random(size)
	}
}

func TestModelIsLoadedOnceAndCountsForNoWorker(t *testing.T) {
	const size = 300 * mib
	path := filepath.Join(t.TempDir(), "model")
	must(t, os.WriteFile(path, []byte("abca"), 0o600))
	must(t, os.Truncate(path, size))
	blob, err := client.OpenBlob(path)
	must(t, err)
	must(t, os.Truncate(path, 0))
	pool := start(t, client.Config{Workers: 2, MaxJobsPerWorker: 2, MaxMemory: 200 * mib, Setup: settings{blob}})
	must(t, blob.Close())
	counts, err := countInModel.Map(t.Context(), pool, []byte("abcab\x00"))
	if err != nil || counts[0] != 2 || counts[4] != 1 || counts[5] != size-4 {
		t.Errorf("counted %v, %v", counts, err)
	}
	if used := shm.InUse(os.Getpid()); used > size+mib {
		t.Errorf("the model takes %d bytes", used)
	}
	must(t, pool.Reload(t.Context(), client.Config{}))
	awaitEmptyArena(t)
}

// The wrapper hides the arena's descriptor, so the worker is like one in another language.
func TestWorkerWithoutSharedMemoryGetsCopies(t *testing.T) {
	const hideArena = `read parent handshake ledger arena rest <<END
$BOSSWORKER_FDS
END
BOSSWORKER_FDS="$parent $handshake $ledger -1 $rest" exec "$@"`
	pool, in := start(t, client.Config{Workers: 1, Wrap: []string{"sh", "-c", hideArena, "sh"}}), newMixed(t)
	out := run(t, pool, client.Then(echoMixed, echoMixed), in)
	checkAndClose(t, in)
	awaitEmptyArena(t) // although the result's blobs are open
	checkAndClose(t, out)
}
