package run

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/pipes"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/blocks"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/template"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const defaultBlockSize = 1 << 20

// PipeFlags say how a stream is cut into blocks for the commands' stdin.
type PipeFlags struct {
	Pipe, Part bool
	// BlockSize is in bytes. If negative, it is the number of blocks for each slot.
	BlockSize int64
	// RecordStart and RecordEnd are nil unless they were given.
	RecordStart, RecordEnd *string
}

// Register adds the flags to fs.
func (f *PipeFlags) Register(fs *pflag.FlagSet) {
	optional := func(value **string) func(string) error {
		return func(s string) error {
			*value = new(string)
			return escapedFlag(*value)(s)
		}
	}
	fs.BoolVar(&f.Pipe, "pipe", false, "cut stdin or -a FILE into blocks, each for one command's stdin")
	fs.BoolVar(&f.Part, "pipepart", false, "like --pipe, but each job reads its own part of -a FILE")
	fs.Func("block", "blocks of about `SIZE` (default 1M); or -N records, with --header LINES on each", f.setBlockSize)
	fs.Func("recstart", "records start with `TEXT`", optional(&f.RecordStart))
	fs.Func("recend", "records end with `TEXT` (default a line break; with --csv, one outside quotes)", optional(&f.RecordEnd))
}

func (f *PipeFlags) setBlockSize(s string) (err error) {
	if strings.HasPrefix(s, "-") {
		f.BlockSize, err = strconv.ParseInt(s, 10, 32)
	} else {
		f.BlockSize, err = units.RAMInBytes(s)
	}
	if err != nil || f.BlockSize == 0 {
		return errors.New("want a size such as 100k or 10M, or -1 for one block for each slot")
	}
	return nil
}

func (f *PipeFlags) enabled() bool { return f.Pipe || f.Part }

// A pipe is the opened input of --pipe or --pipepart.
type pipe struct {
	reader io.Reader
	name   string
	config blocks.Config
	// If each job can read its own part of the input, these describe the file.
	path string
	info os.FileInfo
}

// newPipePlan is NewPlan for --pipe and --pipepart.
func (o *Options) newPipePlan(args []string) (*Plan, error) {
	words, sources, err := o.Input.splitSources(args)
	if err != nil {
		return nil, err
	}
	if len(words) == 0 || len(sources) > 1 || sources[0].path == "" {
		return nil, errors.New("--pipe needs a command, and reads one stream: stdin, or the file that -a or :::: names")
	}
	config := o.Command.config()
	config.Words, config.Rows = words, 0
	parsed, err := template.Parse(config)
	if err != nil {
		return nil, err
	}
	p, err := o.openPipe(sources[0].path)
	if err != nil {
		return nil, err
	}
	return &Plan{Command: parsed, Inputs: &Inputs{Words: words, sources: sources}, pipe: p}, nil
}

func (o *Options) openPipe(path string) (*pipe, error) {
	config, err := o.blockConfig()
	if err != nil {
		return nil, err
	}
	reader, name, err := input.Open(path) // and left open, as input.OpenLines does
	if err != nil {
		return nil, err
	}
	if path == "-" && term.IsTerminal(syscall.Stdin) {
		fmt.Fprintln(os.Stderr, "bossworker: reading from the terminal; Ctrl-D ends the input")
	}
	if path == "-" {
		pipes.Grow(syscall.Stdin)
	}
	p := &pipe{reader: reader, name: name, config: config}
	if o.Pipe.Part && config.CanSeek() {
		p.findFile(path)
	}
	switch {
	case p.path == "" && (config.Size < 0 || config.Size > blocks.MaxSize):
		return nil, fmt.Errorf("a --block that is negative or over %d MiB needs --pipepart with a regular file, and neither -N nor --csv", blocks.MaxSize>>20)
	case config.Size < 0:
		count := -config.Size * int64(cmp.Or(o.Shared.Jobs, runtime.GOMAXPROCS(0)))
		p.config.Size = p.info.Size()/count + 1
	}
	return p, nil
}

// findFile sets a path by which other processes can open the input, if it has one.
// Files of size 0 are read as streams, since those in /proc are not empty.
func (p *pipe) findFile(path string) {
	file, ok := p.reader.(*os.File)
	if !ok {
		return
	}
	opened, statErr := file.Stat()
	path, linkErr := realPath(path) // /dev/stdin is another file for a worker
	named, nameErr := os.Stat(path)
	if cmp.Or(statErr, linkErr, nameErr) == nil && os.SameFile(opened, named) && opened.Mode().IsRegular() && opened.Size() > 0 {
		p.path, p.info = path, opened
	}
}

func (o *Options) blockConfig() (config blocks.Config, err error) {
	in, f := &o.Input, &o.Pipe
	config = blocks.Config{Records: blocks.Lines, Size: cmp.Or(f.BlockSize, defaultBlockSize)}
	if o.Command.MaxArgsGiven {
		config.Count = o.Command.MaxArgs
	}
	if in.Header == ":" {
		config.HeaderLines = 1
	} else if in.Header != "" {
		config.HeaderLines, err = strconv.Atoi(in.Header)
	}
	ownRecords := f.RecordStart != nil || f.RecordEnd != nil || in.delimiter() != ""
	if ownRecords {
		config.Records = blocks.Records{Start: *cmp.Or(f.RecordStart, new("")), End: *cmp.Or(f.RecordEnd, new(in.delimiter()))}
	}
	switch {
	case err != nil || config.HeaderLines < 0:
		return config, errors.New("with --pipe, --header takes a number of lines")
	case o.Command.MaxArgsGiven && (config.Count == 0 || config.Records == blocks.Records{}):
		return config, errors.New("with --pipe, -N counts records: it must be 1 or more, and they must have a start or an end")
	case in.Trim || in.Link || in.ColumnSeparator != "" && !in.CSV || o.Command.Fill != FillNone:
		return config, errors.New("--pipe passes bytes on unchanged, and does not go with --trim, --link, --colsep, -m or -X")
	case in.CSV && ownRecords:
		return config, errors.New("--csv says where records end, and does not go with --recstart, --recend, -0 or -d")
	case in.CSV:
		separator, err := in.csvSeparator()
		config.Records.CSVSeparators = cmp.Or(separator, input.Separators)
		return config, err
	}
	return config, nil
}

// batches yields a job for each block that log does not say to skip.
func (p *pipe) batches(log *joblog.Log, numbered bool) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		seq := 0
		for block, err := range p.blocks() {
			if err != nil {
				yield(Batch{}, p.explain(err))
				return
			}
			seq++
			b := Batch{Seq: seq, bytes: len(block.Header) + len(block.Data)}
			if log != nil {
				b.identity = [][]string{p.identify(block)}
			}
			if log != nil && (numbered && log.SkipJob(seq, b.identity) || !numbered && log.Skip(b.identity[0])) {
				continue
			}
			b.stdin, err = p.newStdin(block)
			if !yield(b, err) || err != nil {
				return
			}
		}
	}
}

func (p *pipe) blocks() iter.Seq2[blocks.Block, error] {
	if p.path != "" {
		return blocks.Parts(p.reader.(io.ReaderAt), p.info.Size(), p.config)
	}
	return blocks.Stream(p.reader, p.config)
}

func (p *pipe) explain(err error) error {
	if errors.Is(err, blocks.ErrTooLong) {
		return fmt.Errorf("%s: %w; check -N, --recstart and --recend (--recend '' cuts anywhere)", p.name, err)
	}
	return fmt.Errorf("cannot read %s: %w", p.name, text.WithoutPath(err))
}

// identify returns what a job log knows a block by: its bytes if they have been read,
// and otherwise its place in one version of the file.
func (p *pipe) identify(block blocks.Block) []string {
	if p.path != "" {
		return []string{p.path, fmt.Sprint(p.info.Size(), p.info.ModTime().UnixNano(), len(block.Header), block.Offset, block.Length)}
	}
	hash := sha256.New()
	hash.Write(block.Header)
	hash.Write(block.Data)
	return []string{string(hash.Sum(nil))}
}

// stopSharingFile sends the bytes of each block, for jobs that may run on other machines.
func (p *pipe) stopSharingFile() error {
	if p.path != "" && p.config.Size > blocks.MaxSize {
		return fmt.Errorf("in a cluster blocks travel with their jobs, and can have at most %d MiB", blocks.MaxSize>>20)
	}
	p.path = ""
	return nil
}

// A Blob costs a few system calls, which a smaller block does not repay.
const minBlobSize = 64 << 10

// stdin is a block, as a job's stdin. Its blob, if it has one, must be closed.
type stdin struct {
	offset, length int64 // of the block in the input
	bytes          []byte
	blob           *client.Blob
	part           *command.FilePart
}

// newStdin copies a block's header and data, which the next block will overwrite.
func (p *pipe) newStdin(block blocks.Block) (*stdin, error) {
	in := &stdin{offset: block.Offset, length: block.Length}
	if p.path != "" {
		in.part = &command.FilePart{Path: p.path, Offset: block.Offset, Length: block.Length}
	}
	size := len(block.Header) + len(block.Data)
	if size < minBlobSize {
		in.bytes = slices.Concat(block.Header, block.Data)
		return in, nil
	}
	blob, err := client.NewBlob(size)
	if err != nil {
		return nil, err
	}
	copy(blob.Bytes(), block.Header)
	copy(blob.Bytes()[len(block.Header):], block.Data)
	in.blob = blob
	return in, nil
}
