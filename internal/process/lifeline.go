package process

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/hashicorp/go-plugin"
)

// Lifeline returns the note that the parent left for this child, and a channel
// that is closed when the parent dies or lets go. Call it once, before Serve.
func Lifeline() (note []byte, cut <-chan struct{}, err error) {
	// In non-blocking mode the wait takes no thread.
	if err := syscall.SetNonblock(lifelineFD, true); err != nil {
		return nil, nil, fmt.Errorf("%s is set, but no pool started this process: %w", roleVariable, err)
	}
	pipe := os.NewFile(lifelineFD, "lifeline")
	socketDir, err := readFrame(pipe)
	if err == nil {
		note, err = readFrame(pipe)
	}
	if err == nil {
		err = os.Setenv(plugin.EnvUnixSocketDir, string(socketDir))
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading from the parent process: %w", err)
	}
	closed := make(chan struct{})
	go func() {
		_, _ = pipe.Read(make([]byte, 1))
		close(closed)
	}()
	return note, closed, nil
}

func appendFrame(frames, data []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(frames, uint32(len(data))), data...)
}

func readFrame(r io.Reader) ([]byte, error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
}
