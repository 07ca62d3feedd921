package joblog

import (
	"errors"
	"os"
	"strings"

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
	switch {
	case f.Resume && f.Path == "":
		return errors.New("--resume needs --joblog FILE")
	case f.Path == "-": // as GNU parallel writes stdout
		return errors.New("--joblog takes a file; for a line about each job on stdout, use --json")
	case strings.HasPrefix(f.Path, "+"): // as it asks for appending
		return errors.New("a job log is always appended to, so leave out the +; for a name that begins with one, write ./+NAME")
	}
	return nil
}

// Open starts a run in the log, making the file if need be. It returns nil if no
// log was asked for.
func (f *Flags) Open(work Work) (*Log, error) {
	err := f.Check()
	if err != nil || f.Path == "" {
		return nil, err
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
	err := f.Check()
	if err != nil || !f.Resume {
		return nil, err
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
