package main

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// streamRows race `bossworker run` on much data: through --pipe, as output, and as inputs.
func streamRows(b *bench, program string) []row {
	const (
		size               = 512 << 20
		outputs, outputLen = 20, 25_000_000
		inputs, perCommand = 1_000_000, 4096
	)
	file := &textFile{path: filepath.Join(b.dir, "stream"), size: size}
	through := func(args []string) measure { return file.throughput(size, 1, args) }
	pipe := []string{"-j2", "--pipe", "-k", "--block", "1M", "cat"}
	parts := []string{"-j2", "--pipepart", "-k", "--block", "1M", "-a", file.path, "cat"}
	largeParts := []string{"-j2", "--pipepart", "-k", "--block", "-1", "-a", file.path, "cat"}
	heads := slices.Concat([]string{"-j2", "-k", "head", "-c", strconv.Itoa(outputLen), ":::"}, slices.Repeat([]string{file.path}, outputs))
	printing := func(args []string) measure { return file.throughput(outputLen, outputs, args) }
	ours := func(args []string) []string { return slices.Concat([]string{program, "run"}, args) }
	theirs := func(args []string) []string { return slices.Concat([]string{"parallel"}, args) }
	million := b.listOf(inputs, "")
	echo := []string{"-P2", "-n", strconv.Itoa(perCommand), "/bin/echo"}
	return []row{
		{work: "512 MiB through `--pipe -k --block 1M cat`", unit: "MiB/s", must: 5, aim: 10, rounds: 3,
			ours: through(ours(pipe)), peers: []peer{{name: "parallel", measure: through(theirs(pipe))}}},
		{work: "the same from a file, with `--pipepart`", unit: "MiB/s", must: 1, aim: 1.5, rounds: 3,
			ours: through(ours(parts)), peers: []peer{{name: "parallel", measure: through(theirs(parts))}}},
		{work: "the same from a file, in one block for each slot", unit: "MiB/s", rounds: 3,
			ours: through(ours(largeParts)), peers: []peer{{name: "parallel", measure: through(theirs(largeParts))}}},
		{work: "500 MB of output from 20 jobs, through `-k`", unit: "MiB/s", must: 1, aim: 2, rounds: 3,
			ours: printing(ours(heads)), peers: []peer{{name: "parallel", measure: printing(theirs(heads))}}},
		{work: "a million inputs at `-n 4096`", unit: "/s", must: 1, aim: 1.2,
			ours:  million.perSecond(million.seconds(program, append([]string{"run"}, echo...)...)),
			peers: []peer{{name: "xargs", measure: million.perSecond(million.timed(million.checkDigits, "xargs", echo...))}}},
	}
}

// A textFile holds numbered lines. It is written when it is first needed.
type textFile struct {
	path    string
	size    int
	content []byte
}

func (f *textFile) write() error {
	if f.content != nil {
		return nil
	}
	filler := strings.Repeat("x", 70) + "\n"
	f.content = make([]byte, 0, f.size+100)
	for line := int64(0); len(f.content) < f.size; line++ {
		f.content = append(strconv.AppendInt(f.content, line, 10), filler...)
	}
	f.content = f.content[:f.size]
	return os.WriteFile(f.path, f.content, 0o600)
}

// throughput times a command that must print the first length bytes of the file
// several times. Its figure is in MiB a second.
func (f *textFile) throughput(length, times int, args []string) measure {
	return func() (float64, error) {
		err := f.write()
		if err != nil {
			return 0, err
		}
		var stderr bytes.Buffer
		table := crc32.MakeTable(crc32.Castagnoli)
		got, want := crc32.New(table), crc32.New(table)
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Stdout, cmd.Stderr = got, &stderr
		if slices.Contains(args, "--pipe") {
			cmd.Stdin = bytes.NewReader(f.content) // through a pipe
		}
		start := time.Now()
		err = cmd.Run()
		elapsed := time.Since(start)
		if err != nil {
			return 0, fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
		}
		for range times {
			want.Write(f.content[:length])
		}
		if got.Sum32() != want.Sum32() {
			return 0, fmt.Errorf("%s printed something else", cmd)
		}
		return float64(length*times) / (1 << 20) / elapsed.Seconds(), nil
	}
}
