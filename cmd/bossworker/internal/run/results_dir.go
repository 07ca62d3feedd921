package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/joblog"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/output"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// maxNameBytes keeps a directory's name, with a hash added, under every file system's limit.
const maxNameBytes = 200

// A resultsDir is the directory of --results. It has GNU parallel's layout: the files
// of a job are in COLUMN/VALUE, with one such pair for each of its values.
type resultsDir struct {
	root    *os.Root // also keeps a symbolic link from leading out
	columns []string
	used    map[joblog.Key]bool // the directories that this run has written
}

func checkResultsPath(path string) error {
	switch {
	case slices.Contains([]string{".csv", ".tsv", ".json"}, filepath.Ext(path)):
		return errors.New("--results takes a directory; for one file with all results, use --json > FILE")
	case strings.Contains(path, "{") && strings.Contains(path, "}"):
		return errors.New("--results takes a directory, without placeholders; to name the files yourself, redirect in the command: 'COMMAND {} > {}.out'")
	}
	return nil
}

func openResultsDir(path string, columns []string) (*resultsDir, error) {
	err := os.MkdirAll(path, 0o777)
	if err != nil {
		return nil, fmt.Errorf("cannot write results to %s: %w", path, text.WithoutPath(err))
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, fmt.Errorf("cannot write results to %s: %w", path, text.WithoutPath(err))
	}
	return &resultsDir{root: root, columns: columns, used: map[joblog.Key]bool{}}, nil
}

// save writes a job's files.
func (d *resultsDir) save(b Batch, out *output.Job) error {
	dir := d.dirOf(b)
	err := d.root.MkdirAll(dir, 0o777)
	if err == nil {
		err = errors.Join(
			d.write(dir+"/stdout", out.Stdout.Reader()),
			d.write(dir+"/stderr", out.Stderr.Reader()),
			d.write(dir+"/seq", strings.NewReader(strconv.Itoa(b.Seq))),
		)
	}
	if err != nil {
		return fmt.Errorf("cannot write results to %s: %w", filepath.Join(d.root.Name(), dir), text.WithoutPath(err))
	}
	return nil
}

// dirOf names a job by its number if it has no single row, or if that row has come before.
func (d *resultsDir) dirOf(b Batch) string {
	byNumber := "job-" + strconv.Itoa(b.Seq)
	if len(b.Rows) != 1 {
		return byNumber
	}
	key := joblog.KeyOf(b.Rows[0])
	if d.used[key] {
		return byNumber
	}
	d.used[key] = true
	var names []string
	for i, value := range b.Rows[0] {
		column := strconv.Itoa(i + 1)
		if i < len(d.columns) {
			column = cmp.Or(d.columns[i], column)
		}
		names = append(names, fileName(column), fileName(value))
	}
	return strings.Join(names, "/")
}

var slashEscapes = strings.NewReplacer(`\`, `\\`, "/", `\_`)

// fileName makes one name of any text, and different names of different texts.
func fileName(value string) string {
	name := slashEscapes.Replace(value)
	switch {
	case name == "":
		return `\empty`
	case name == "." || name == "..":
		return `\` + name
	case len(name) > maxNameBytes:
		return fmt.Sprintf("%s%x", text.Clip(name, maxNameBytes), joblog.KeyOf([]string{value}))
	}
	return name
}

func (d *resultsDir) write(path string, content io.Reader) error {
	file, err := d.root.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return cmp.Or(err, file.Close())
}
