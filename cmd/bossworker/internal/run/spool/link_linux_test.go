package spool

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// relay plays a worker whose program writes data. It returns the job's ordinary output.
func relay(t *testing.T, link *Link, data []byte) []byte {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	go func() {
		defer w.Close()
		_, _ = w.Write(data) // a failure shows as missing output
	}()
	var stdout bytes.Buffer
	buffer := make([]byte, 256<<10)
	for {
		n, _ := io.ReadFull(r, buffer)
		if n == 0 {
			return stdout.Bytes()
		}
		link.Send(&stdout, buffer[:n], int(r.Fd()))
	}
}

func TestOutputArrivesWholeWithOrWithoutBlocks(t *testing.T) {
	data := make([]byte, 3*blockSize+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for name, c := range map[string]struct {
		spoil    func(*Spool, *Link)
		ordinary bool
	}{
		"linked":       {func(*Spool, *Link) {}, false},
		"no such file": {func(_ *Spool, l *Link) { l.File = "/no/such/file" }, true},
		"a full disk":  {func(_ *Spool, l *Link) { l.File = "/dev/full" }, true},
		"one token": {func(s *Spool, _ *Link) {
			_, _ = unix.Read(s.tokens[0], make([]byte, (offeredBlocks-1)*tokenSize))
		}, true},
	} {
		var s Spool
		link := *s.Share()
		c.spoil(&s, &link)
		sent := relay(t, &link, data)
		if ordinary := len(sent) > blockSize; ordinary != c.ordinary {
			t.Errorf("%s: %d bytes went the ordinary way", name, len(sent))
		}
		buffer := s.Buffer()
		err := buffer.Receive(sent)
		got, _ := io.ReadAll(buffer.Reader())
		if err != nil || !bytes.Equal(got, data) {
			t.Errorf("%s: got %d other bytes for %d, and the error %v", name, len(got), len(data), err)
		}
		waiting, _ := unix.IoctlGetInt(s.tokens[0], unix.TIOCINQ)
		if waiting != offeredBlocks*tokenSize {
			t.Errorf("%s: %d tokens are on offer", name, waiting/tokenSize)
		}
		s.Close()
	}
}
