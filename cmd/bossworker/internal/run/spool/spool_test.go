package spool

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestBuffersKeepTheirOwnBytes(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	noise := make([]byte, 2*blockSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	rapid.Check(t, func(t *rapid.T) {
		taken := rapid.SampledFrom([]int{0, memoryLimit - 10}).Draw(t, "memory taken")
		s := Spool{inMemory: taken}
		defer s.Close()
		buffers, want := []Buffer{s.Buffer(), s.Buffer()}, make([][]byte, 2)
		for range 6 {
			i := rapid.IntRange(0, 1).Draw(t, "buffer")
			if size := rapid.SampledFrom([]int{-1, 0, 7, blockSize - 7, blockSize + 1}).Draw(t, "size"); size < 0 {
				buffers[i].Reset()
				want[i] = nil
			} else {
				data := noise[rapid.IntRange(0, 999).Draw(t, "from"):][:size]
				if _, err := buffers[i].Write(data); err != nil {
					t.Fatal(err)
				}
				want[i] = append(want[i], data...)
			}
		}
		for i := range buffers {
			got := make([]byte, len(want[i])+1)
			if n, _ := io.ReadFull(buffers[i].Reader(), got); !bytes.Equal(got[:n], want[i]) || buffers[i].Len() != int64(n) {
				t.Fatalf("buffer %d differs", i)
			}
			skip := rapid.IntRange(0, len(want[i])).Draw(t, "skip")
			if n, _ := io.ReadFull(buffers[i].From(int64(skip)), got); !bytes.Equal(got[:n], want[i][skip:]) {
				t.Fatalf("buffer %d differs after %d", i, skip)
			}
			buffers[i].Reset()
		}
		if files, _ := os.ReadDir(dir); s.inMemory != taken || s.blocks != 0 || len(files) > 0 {
			t.Fatalf("left over: %d bytes, %d blocks, %d files", s.inMemory-taken, s.blocks, len(files))
		}
	})
}

func TestAnUnusableDirectoryIsNamed(t *testing.T) {
	t.Setenv("TMPDIR", "/no/such/place")
	buffer := new(Spool).Buffer()
	if _, err := buffer.Write(make([]byte, bufferLimit+1)); err == nil || !strings.Contains(err.Error(), "/no/such/place") {
		t.Errorf("got %v", err)
	}
}
