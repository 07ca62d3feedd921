package inventory

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/input"
)

const (
	// maxSize is in bytes. Ansible's JSON may have kilobytes of variables for each host.
	maxSize  = 256 << 20
	maxLines = 10_000_000
	// readTimeout keeps a database that hangs from silencing an unattended audit.
	readTimeout = 10 * time.Minute
)

var ansibleExtensions = []string{".ini", ".yml", ".yaml", ".toml"}

// Source says where an inventory comes from. One of its fields is set.
type Source struct {
	// Path is a file, a directory, or "-" for stdin.
	Path string
	// Command is a shell command that prints the inventory.
	Command string
	// Hosts are names and addresses, with ranges.
	Hosts []string
}

// FromArguments takes one path, or any number of hosts. A single argument is a
// path if it exists, and any argument is if it looks like one.
func FromArguments(args []string) (Source, error) {
	if len(args) == 1 && (exists(args[0]) || looksLikePath(args[0])) {
		return Source{Path: args[0]}, nil
	}
	for _, arg := range args {
		if info, err := os.Stat(arg); looksLikePath(arg) || err == nil && !info.IsDir() {
			return Source{}, fmt.Errorf("audit takes one inventory or a list of hosts, but %q is a file among other arguments", arg)
		}
	}
	return Source{Hosts: args}, nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func looksLikePath(arg string) bool {
	extensions := append([]string{".csv", ".tsv", ".txt", ".json", ".list", ".xlsx"}, ansibleExtensions...)
	hasDirectory := len(splitOutsideRanges("x"+arg+"x", func(r rune) bool { return r == '/' })) > 1
	return hasDirectory || slices.Contains([]string{"-", "hosts", "inventory"}, arg) || slices.Contains(extensions, strings.ToLower(filepath.Ext(arg)))
}

// Read returns at least one host, or an error if the inventory cannot be parsed.
// It returns when ctx ends, even if a pipe or a network file system does not.
func (s Source) Read(ctx context.Context) (Inventory, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, readTimeout, fmt.Errorf("no whole inventory came within %v", readTimeout))
	defer cancel()
	switch {
	case s.Command != "":
		return fromCommand(ctx, s.Command)
	case s.Path != "":
		return fromPath(ctx, s.Path)
	}
	var hosts []Host
	for i, arg := range s.Hosts {
		for _, e := range hostsAlone(splitLoosely(arg), fmt.Sprint("argument ", i+1)) {
			var err error
			hosts, err = e.appendTo(hosts)
			if err != nil {
				return Inventory{}, err
			}
		}
	}
	return finish(Inventory{Hosts: hosts}, nil, "the command line")
}

func fromPath(ctx context.Context, path string) (Inventory, error) {
	type contents struct {
		text, name string
		directory  bool
		regular    bool
		err        error
	}
	read := make(chan contents, 1)
	go func() {
		var c contents
		if info, err := os.Stat(path); err == nil && path != "-" {
			c.directory, c.regular = info.IsDir(), info.Mode().IsRegular()
		}
		if !c.directory {
			c.text, c.name, c.err = ReadFile(path)
		}
		read <- c
	}()
	var c contents
	select {
	case c = <-read:
	case <-ctx.Done():
		return Inventory{}, context.Cause(ctx)
	}
	switch {
	case c.err != nil:
		return Inventory{}, c.err
	case c.directory || c.regular && slices.Contains(ansibleExtensions, filepath.Ext(path)):
		return fromAnsible(ctx, path, path)
	case !c.regular:
		return fromText(ctx, c.text, c.name)
	}
	inventory, err := parse(c.text, path)
	if errors.Is(err, errNeedsAnsible) || err == nil && hasAnsibleVariables(path, c.text) {
		return fromAnsible(ctx, path, path)
	}
	return finish(inventory, err, path)
}

// hasAnsibleVariables is true of a list that Ansible could read, one host a
// line, with directories of variables beside it.
func hasAnsibleVariables(path, text string) bool {
	dir := filepath.Dir(path)
	if filepath.Ext(path) != "" || !exists(filepath.Join(dir, "group_vars")) && !exists(filepath.Join(dir, "host_vars")) {
		return false
	}
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		_, set, _ := strings.Cut(line, "[")
		if len(splitLoosely(line)) > 1 || set != "" && !strings.Contains(set, ":") {
			return false
		}
	}
	return true
}

// fromText reads an inventory that is in no file.
func fromText(ctx context.Context, text, source string) (Inventory, error) {
	inventory, err := parse(text, source)
	if !errors.Is(err, errNeedsAnsible) {
		return finish(inventory, err, source)
	}
	// In a directory of its own, where Ansible finds nobody else's variables.
	// The copy is not executable, so Ansible never runs it.
	dir, err := os.MkdirTemp("", "bossworker-inventory")
	if err != nil {
		return Inventory{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "inventory")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return Inventory{}, err
	}
	return fromAnsible(ctx, path, source)
}

// finish completes what a parser returned.
func finish(inventory Inventory, err error, source string) (Inventory, error) {
	if _, unnamed := errors.AsType[lineError](err); unnamed {
		return Inventory{}, fmt.Errorf("%s: %w", source, err)
	}
	if err != nil {
		return Inventory{}, err
	}
	if len(inventory.Hosts) == 0 {
		return Inventory{}, fmt.Errorf("%s lists no hosts", source)
	}
	inventory.Hosts = reconcile(inventory.Hosts)
	return inventory, nil
}

// ReadFile returns the text of a file, or of stdin for "-", and what messages should call it.
func ReadFile(path string) (text, name string, err error) {
	file, name, err := input.Open(path)
	if err != nil {
		return "", "", err
	}
	defer file.Close()
	text, err = readText(file, name)
	return text, name, err
}

// readText returns the text with every line end as "\n". Code fences, which
// come along with text copied from a wiki, become empty lines.
func readText(r io.Reader, source string) (string, error) {
	buffered := bufio.NewReader(r)
	if start, _ := buffered.Peek(4); string(start) == "PK\x03\x04" {
		return "", fmt.Errorf("%s is a workbook or a zip file; save the sheet as CSV", source)
	}
	var (
		// One buffer would be copied as it grew, and take four times the size.
		chunks []string
		chunk  []byte
		size   int
	)
	lines := input.NewLines(buffered, source)
	for line, ok := lines.Next(); ok; line, ok = lines.Next() {
		if !strings.HasPrefix(line, "```") {
			chunk = append(chunk, line...)
		}
		chunk = append(chunk, '\n')
		if len(chunk) >= 1<<20 {
			chunks, chunk = append(chunks, string(chunk)), chunk[:0]
		}
		size += len(line) + 1
		if size > maxSize || lines.Number() > maxLines {
			return "", fmt.Errorf("%s is larger than %d MiB or %d million lines", source, maxSize>>20, maxLines/1_000_000)
		}
	}
	return strings.Join(append(chunks, string(chunk)), ""), lines.Err()
}
