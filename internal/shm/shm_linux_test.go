package shm

import (
	"bytes"
	"errors"
	"io/fs"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
	"github.com/bossworker/bossworker/test/testproc"
)

type failer interface{ Fatal(...any) }

func must[T any](v T, err error) func(failer) T {
	return func(t failer) T {
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func own(t testing.TB) *Arena {
	a := must(Own())(t)
	t.Cleanup(a.Close)
	return a
}

// neighbour returns the arena as another process has it: with locks of its own.
func neighbour(t failer, a *Arena) *Arena {
	return &Arena{file: must(a.Share())(t), id: a.id, users: 1, holds: map[slot]int{}}
}

func (a *Arena) pagesInUse(t failer) int64 {
	return must(a.file.Stat())(t).Sys().(*syscall.Stat_t).Blocks * 512
}

// Whatever processes store, hold, release or die, a held value keeps its content,
// and a reference gives its own content or an error.
func TestHeldValuesNeverChange(t *testing.T) {
	shared := own(t)
	rapid.Check(t, func(t *rapid.T) {
		processes := []*Arena{neighbour(t, shared), neighbour(t, shared), neighbour(t, shared)}
		defer func() {
			for _, p := range processes {
				_ = p.file.Close()
			}
		}()
		var held []hold
		var sent []*pb.Segment
		contents := map[uint64][]byte{}
		process := rapid.IntRange(0, len(processes)-1)
		t.Repeat(map[string]func(*rapid.T){
			"store": func(t *rapid.T) {
				content := bytes.Repeat([]byte{byte(len(sent))}, rapid.SampledFrom([]int{1, 9000, 65536, 65537}).Draw(t, "size"))
				h := must(processes[process.Draw(t, "process")].store(content[:1], content[1:]))(t)
				held, sent, contents[h.generation] = append(held, h), append(sent, h.segment()), content
			},
			"hold": func(t *rapid.T) {
				if len(sent) == 0 {
					t.Skip()
				}
				segment := rapid.SampledFrom(sent).Draw(t, "segment")
				h, err := processes[process.Draw(t, "process")].hold(segment)
				if err == nil {
					held = append(held, h)
				} else if slices.ContainsFunc(held, func(h hold) bool { return h.generation == segment.Generation }) {
					t.Fatalf("a value that is held cannot be held again: %v", err)
				}
			},
			"release": func(t *rapid.T) {
				if len(held) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(held)-1).Draw(t, "hold")
				held[i].release()
				held = slices.Delete(held, i, i+1)
			},
			"trim": func(t *rapid.T) { processes[process.Draw(t, "process")].trim() },
			"die": func(t *rapid.T) {
				i := process.Draw(t, "process")
				held = slices.DeleteFunc(held, func(h hold) bool { return h.arena == processes[i] })
				_ = processes[i].file.Close()
				processes[i] = neighbour(t, shared)
			},
			"": func(t *rapid.T) {
				for _, h := range held {
					got := make([]byte, h.size)
					if err := h.read(got); err != nil || !bytes.Equal(got, contents[h.generation]) {
						t.Fatalf("a held value of %d bytes has changed (%v)", h.size, err)
					}
				}
			},
		})
	})
}

func TestMemoryOfADeadProcessIsGivenBack(t *testing.T) {
	a := own(t)
	other := neighbour(t, a)
	kept := must(a.store(make([]byte, 1<<20)))(t)
	defer kept.release()
	lost := must(other.store(make([]byte, 8<<20)))(t)
	release := must(KeepLocks(other.file))(t)
	_ = other.file.Close()
	next := must(a.store(make([]byte, 8<<20)))(t)
	if next.slot == lost.slot {
		t.Error("KeepLocks did not keep the dead process's slot")
	}
	next.release()
	release()
	testproc.Until(t, "only the held value's pages", func() bool { return a.pagesInUse(t) < 3<<20 })
	if used := a.pagesInUse(t); used < 1<<20 {
		t.Errorf("only %d bytes are left, although 1 MiB is held", used)
	}
}

func faults(access func()) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	access()
	return false
}

func TestLifeOfABlob(t *testing.T) {
	a := own(t)
	first := must(NewBlob(100_000))(t)
	stale := first.Bytes()
	copy(stale, "secret")
	reference := must(a.Pack(nil, Value{Pieces: [][]byte{[]byte("[......]")}, Blobs: []PlacedBlob{{first, 1}}}))(t)
	if !faults(func() { stale[0] = 1 }) {
		t.Error("a blob that was sent can be written")
	}
	first.Close()
	if _, err := first.Seal(); !errors.Is(err, fs.ErrClosed) || first.Bytes() != nil {
		t.Errorf("a closed blob has bytes, or can be sent (%v)", err)
	}
	if whole := must(Inline(reference))(t); string(whole[:12]) != "[\xc6\x00\x01\x86\xa0secret" || len(whole) != 100_007 {
		t.Errorf("inline, the value has %d bytes and begins %q", len(whole), whole[:12])
	}
	_, blobs, err := Unpack(reference)
	if err != nil || string(blobs[0].Bytes()[:6]) != "secret" || !faults(func() { blobs[0].Bytes()[0] = 1 }) {
		t.Fatalf("the receiver's blob is wrong, or writable (%v)", err)
	}
	used := blobs[0].content().hold.slot
	clone := must(blobs[0].Clone())(t)
	blobs[0].Close()
	if string(clone.Bytes()[:6]) != "secret" {
		t.Error("a clone lost its bytes")
	}
	clone.Close()

	second := must(NewBlob(100_000))(t)
	defer second.Close()
	if second.content().hold.slot != used || !bytes.Equal(second.Bytes(), make([]byte, 100_000)) {
		t.Error("the next blob did not reuse the memory, or shows old data")
	}
	if !faults(func() { t.Log(stale[0]) }) {
		t.Error("a slice can be read after Close")
	}
}

func TestUnreadResultIsReleasedWithItsMemory(t *testing.T) {
	a := own(t)
	reference := must(a.Pack(nil, Value{Pieces: [][]byte{make([]byte, Threshold)}}))(t)
	id := must(Receive(bytes.Clone(reference)))(t)
	testproc.Until(t, "the release", func() bool {
		runtime.GC()
		retained.mu.Lock()
		defer retained.mu.Unlock()
		return retained.holds[id] == nil
	})
}

// A worker with a wild handler can send anything. The fuzzer changes a valid
// reference both as bytes and as fields.
func FuzzReference(f *testing.F) {
	a := own(f)
	blob := must(NewBlob(5000))(f)
	defer blob.Close()
	valid := must(a.Pack(nil, Value{Pieces: [][]byte{make([]byte, Threshold)}, Blobs: []PlacedBlob{{blob, 10}}}))(f)
	defer Release(valid)
	f.Add([]byte{}, int64(0), int64(0), int64(0))
	f.Add([]byte{0x2a, 0}, int64(0), int64(0), int64(0))
	f.Add([]byte{}, int64(-1<<63), int64(1<<62), int64(-11))
	f.Add([]byte{}, int64(0), int64(60_000), int64(Threshold))
	f.Fuzz(func(t *testing.T, suffix []byte, offset, size, position int64) {
		ref := must(parse(valid))(t)
		ref.Id++
		ref.Blobs[0].Content.Offset += offset
		ref.Blobs[0].Content.Size += size
		ref.Blobs[0].Position += position
		value := slices.Concat([]byte{referenceCode}, must(proto.Marshal(ref))(t), suffix)
		if Size(value) < len(value) {
			t.Errorf("the size is %d", Size(value))
		}
		_, _ = Inline(value)
		_, blobs, _ := Unpack(value)
		for _, b := range blobs {
			_ = bytes.Count(b.Bytes(), []byte{0})
			b.Close()
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if held := a.holds[blob.content().hold.slot]; held > 2 {
			t.Errorf("the blob is held %d times, after all but two have let go", held)
		}
	})
}
