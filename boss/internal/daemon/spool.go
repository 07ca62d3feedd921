package daemon

import (
	"encoding/binary"
	"io"
	"os"

	pb "github.com/bossworker/bossworker/proto"
)

// A spool keeps pieces of one job's output in order, in a temporary file that has
// no name. Pieces that cannot be written stay in memory, and the spool has then
// failed: the job must be given no more credit. The zero value is an empty spool.
type spool struct {
	file       *os.File
	size, read int64
	unwritten  []piece
}

type piece struct {
	header pieceHeader
	data   []byte
}

type pieceHeader struct {
	Attempt, Size uint32
	Stderr        bool
}

func (s *spool) empty() bool { return s.read == s.size && len(s.unwritten) == 0 }

func (s *spool) failed() bool { return len(s.unwritten) > 0 }

// add appends a piece, and returns how many bytes that has added to the file.
func (s *spool) add(o *pb.Output, data []byte) int64 {
	if len(data) == 0 {
		return 0
	}
	p, before := piece{pieceHeader{o.Attempt, uint32(len(data)), o.Stderr}, data}, s.size
	if s.failed() || s.write(p) != nil {
		s.unwritten = append(s.unwritten, p)
	}
	return s.size - before
}

func (s *spool) write(p piece) error {
	if s.file == nil {
		file, err := os.CreateTemp("", "bossworker-output-")
		if err != nil {
			return err
		}
		s.file = file
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
	}
	record, err := binary.Append(nil, binary.LittleEndian, p.header)
	if err != nil {
		return err
	}
	record = append(record, p.data...)
	if _, err := s.file.WriteAt(record, s.size); err != nil {
		return err
	}
	s.size += int64(len(record))
	return nil
}

// next removes the first piece of a spool that is not empty.
func (s *spool) next() (*pb.Output, []byte, error) {
	var p piece
	if s.read == s.size {
		p, s.unwritten = s.unwritten[0], s.unwritten[1:]
	} else if err := s.readPiece(&p); err != nil {
		return nil, nil, err
	}
	return &pb.Output{Attempt: p.header.Attempt, Stderr: p.header.Stderr}, p.data, nil
}

func (s *spool) readPiece(p *piece) error {
	rest := io.NewSectionReader(s.file, s.read, s.size-s.read)
	if err := binary.Read(rest, binary.LittleEndian, &p.header); err != nil {
		return err
	}
	p.data = make([]byte, p.header.Size)
	s.read += int64(binary.Size(p.header) + len(p.data))
	_, err := io.ReadFull(rest, p.data)
	return err
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close()
	}
}
