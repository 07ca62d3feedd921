package joblog

import (
	"errors"
	"os"

	"github.com/spf13/pflag"
)

// Flags are --joblog and --resume.
type Flags struct {
	Path   string
	Resume bool
}

// Register adds the flags to fs.
func (f *Flags) Register(fs *pflag.FlagSet) {
	fs.StringVar(&f.Path, "joblog", "", "record each finished job in `FILE`")
	fs.BoolVar(&f.Resume, "resume", false, "skip inputs that succeeded according to --joblog")
}

// Check refuses flags that make no sense together. Open and Peek call it.
func (f *Flags) Check() error {
	if f.Resume && f.Path == "" {
		return errors.New("--resume needs --joblog FILE")
	}
	return nil
}

// Open starts a run in the log, making the file if need be. It returns nil if no
// log was asked for.
func (f *Flags) Open(work Work) (*Log, error) {
	if f.Path == "" {
		return nil, f.Check()
	}
	l := newLog(f.Path, work, f.Resume)
	file, err := os.OpenFile(f.Path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, l.explain(err)
	}
	err = l.begin(file)
	if err != nil {
		_ = file.Close()
		return nil, l.explain(err)
	}
	return l, nil
}

// Peek reads the log for Skip alone, and changes nothing. It returns nil if
// nothing would be skipped.
func (f *Flags) Peek(work Work) (*Log, error) {
	if !f.Resume || f.Path == "" {
		return nil, f.Check()
	}
	l := newLog(f.Path, work, true)
	file, err := os.Open(f.Path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, l.explain(err)
	}
	defer file.Close()
	return l, l.explain(l.load(file))
}
