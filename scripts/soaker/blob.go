package main

import (
	"bytes"
	"runtime"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/internal/shm"
)

// newBlob returns a blob with the given content, and whether it began as zeros.
func newBlob(content []byte) (b *client.Blob, clean bool, err error) {
	b, err = client.NewBlob(len(content))
	clean = bytes.Count(b.Bytes(), []byte{0}) == len(b.Bytes())
	copy(b.Bytes(), content)
	return b, clean, err
}

// The contents of the blobs of a job and of its answer.
func (j *Job) inputBlob() []byte  { return noise(j.ID+2, len(j.Data)) }
func (j *Job) answerBlob() []byte { return noise(j.ID+3, j.Reply) }

// giveBlobs gives each of a call's jobs a blob, and returns what closes them.
func (s *soak) giveBlobs(c *call) (closeAll func()) {
	for i := range c.jobs {
		j := &c.jobs[i]
		blob, clean, err := newBlob(j.inputBlob())
		if err != nil || !clean {
			s.broken(1, "a new blob shows old data, or could not be made: %v", err)
		}
		j.Blob = blob
	}
	return func() {
		for i := range c.jobs {
			_ = c.jobs[i].Blob.Close()
		}
	}
}

// answerWithBlob is a handler's side: it checks the job's blob, and makes the answer's.
func (j *Job) answerWithBlob() *client.Blob {
	blob, clean, _ := newBlob(j.answerBlob())
	if !clean || !bytes.Equal(j.Blob.Bytes(), j.inputBlob()) {
		_ = blob.Close()
		return nil // which the checker reports as a wrong answer
	}
	return blob
}

// requireNoSharedMemory checks that a process's arenas become empty. Results that
// nobody has read are freed by the garbage collector.
func (s *soak) requireNoSharedMemory(pid int, when string) {
	const firstPage = 64 << 10
	empty := func() bool {
		runtime.GC()
		return shm.InUse(pid) <= firstPage
	}
	if !eventually(2*s.slack, empty) {
		s.broken(8, "%d bytes of shared memory stay in use %s", shm.InUse(pid), when)
	}
}
