package wire

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	pb "github.com/bossworker/bossworker/proto"
	_ "github.com/bossworker/bossworker/test/seeded"
)

func TestCodecAgreesWithProtobuf(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := &pb.WorkRequest{Retained: rapid.SliceOf(rapid.Uint64()).Draw(t, "retained"), Interrupts: rapid.SliceOf(rapid.Uint64()).Draw(t, "interrupts")}
		for i, size := range rapid.SliceOfN(rapid.IntRange(0, 9000), 0, 5).Draw(t, "sizes") {
			Attach(&want.Payloads, bytes.Repeat([]byte{byte(i)}, size))
		}
		ours, err := passThrough{}.Marshal(want)
		got := new(pb.WorkRequest)
		if err := errors.Join(err, proto.Unmarshal(ours.Materialize(), got)); err != nil || !proto.Equal(got, want) {
			t.Fatalf("protobuf reads another message (%v)", err)
		}

		// Another language may write fields in any order, here one after the payloads.
		ping, _ := proto.Marshal(&pb.WorkRequest{Ping: true})
		var pieces mem.BufferSlice
		for piece := range slices.Chunk(append(ours.Materialize(), ping...), rapid.IntRange(1, 5000).Draw(t, "piece")) {
			pieces = append(pieces, mem.SliceBuffer(piece))
		}
		want.Ping = true
		if err := (passThrough{}).Unmarshal(pieces, got); err != nil || !proto.Equal(got, want) {
			t.Fatalf("we read another message (%v)", err)
		}
	})
}

func TestSenderGathersWhatComesWhileItIsBusy(t *testing.T) {
	s := NewSender[[]int]()
	add := func(n, size int) { s.Add(size, func(m *[]int) { *m = append(*m, n) }) }
	var sent [][]int
	add(1, 1)
	err := s.Run(func(m *[]int) error {
		sent = append(sent, *m)
		if len(sent) == 1 {
			add(2, 1)
			add(3, messageSize)
			add(4, 1)
			s.Close()
			add(5, 1)
		}
		return nil
	})
	if want := [][]int{{1}, {2, 3}, {4}}; err != nil || !slices.EqualFunc(sent, want, slices.Equal) {
		t.Errorf("sent %v, %v", sent, err)
	}
}

func socketPair(t *testing.T) (conns [2]net.Conn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		conn, err := net.FileConn(file)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		conns[i] = tune(conn)
		t.Cleanup(func() { _ = conns[i].Close() })
	}
	return conns
}

func TestSocketCarriesMoreThanItsBufferAndThenItsEnd(t *testing.T) {
	conns, want := socketPair(t), make([]byte, 20<<20)
	rand.Read(want)
	go func() {
		_, _ = conns[0].Write(want)
		_ = conns[0].Close()
	}()
	if got, err := io.ReadAll(conns[1]); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
}

func TestSocketNeedsNoSpareDescriptor(t *testing.T) {
	conns, want := socketPair(t), make([]byte, 20<<20)
	rand.Read(want)
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	// Polling counts against the limit too, so it is not 0; stdin has the one place.
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1, Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) }()
	go func() {
		_, _ = conns[0].Write(want)
		_ = conns[0].Close()
	}()
	if got, err := io.ReadAll(conns[1]); err != nil || !bytes.Equal(got, want) {
		t.Errorf("read %d bytes, %v", len(got), err)
	}
}

func TestClosingASocketEndsItsReadAndWrite(t *testing.T) {
	conns, ended := socketPair(t), make(chan error)
	go func() { _, err := conns[0].Read(make([]byte, 1)); ended <- err }()
	go func() { _, err := conns[0].Write(make([]byte, 20<<20)); ended <- err }()
	if _, err := conns[1].Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if err := conns[0].Close(); err != nil || <-ended == nil || <-ended == nil {
		t.Errorf("a call succeeded on a closed socket (%v)", err)
	}
}

func TestSmallPayloadDoesNotKeepItsMessageInMemory(t *testing.T) {
	encoded, err := proto.Marshal(&pb.SessionResponse{Payloads: [][]byte{{1}, {}, make([]byte, 60_000)}})
	if err != nil {
		t.Fatal(err)
	}
	var kept [][]byte
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	for range 1000 {
		m := new(pb.SessionResponse)
		if err := (passThrough{}).Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded[:100]), mem.SliceBuffer(encoded[100:])}, m); err != nil {
			t.Fatal(err)
		}
		kept = append(kept, m.Payloads[0], m.Payloads[1])
	}
	runtime.GC()
	runtime.ReadMemStats(&after)
	if grown := int64(after.HeapAlloc - before.HeapAlloc); grown > 1<<20 {
		t.Errorf("%d payloads of a byte or none keep %d bytes", len(kept), grown)
	}
}

func TestLargeFieldsAgreeWithProtobuf(t *testing.T) {
	large := make([]byte, largeField+1)
	rand.Read(large)
	values := func(data []byte) *pb.Values { return &pb.Values{Sizes: []uint32{uint32(len(data))}, Data: data} }
	for _, want := range []proto.Message{
		&pb.EnqueueRequest{Source: 1, Inputs: values(large), More: []*pb.Section{{Inputs: values(large[:9])}, {Inputs: values(large[1:])}, {}}},
		&pb.WorkResponse{Confirm: true, Records: [][]byte{{1}, large, {}}},
		&pb.Config{Workers: 2, Env: [][]byte{{1}, large, {}}},
	} {
		ours, err := passThrough{}.Marshal(want)
		got := want.ProtoReflect().New().Interface()
		if err := errors.Join(err, proto.Unmarshal(ours.Materialize(), got)); err != nil || !proto.Equal(got, want) {
			t.Errorf("protobuf reads another %T (%v)", want, err)
		}
		theirs, err := proto.Marshal(want)
		if err := errors.Join(err, passThrough{}.Unmarshal(mem.BufferSlice{mem.SliceBuffer(theirs)}, got)); err != nil || !proto.Equal(got, want) {
			t.Errorf("we read another %T (%v)", want, err)
		}
	}
}
