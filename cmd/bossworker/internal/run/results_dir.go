package run

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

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
	path    string   // absolute, and without symbolic links
	columns []string
	log     *joblog.Log         // may be nil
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

func openResultsDir(path string, columns []string, log *joblog.Log) (*resultsDir, error) {
	d := &resultsDir{columns: columns, log: log, used: map[joblog.Key]bool{}}
	err := d.open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot write results to %s: %w", path, text.WithoutPath(err))
	}
	return d, nil
}

func (d *resultsDir) open(path string) error {
	err := os.MkdirAll(path, 0o777)
	if err != nil {
		return err
	}
	d.path, err = realPath(path)
	if err != nil {
		return err
	}
	d.root, err = os.OpenRoot(path)
	return err
}

// realPath returns the absolute path of a file, without symbolic links.
func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + "/" + path // Join would drop a ".." together with a link before it
	}
	return filepath.EvalSymlinks(path)
}

// save writes a job's files, and returns their directory for joblog.Entry.Results.
func (d *resultsDir) save(b Batch, out *output.Job) (string, error) {
	dir := d.claimDir(b)
	err := d.root.MkdirAll(dir, 0o777)
	if err == nil {
		err = errors.Join(
			d.write(dir+"/stdout", out.Stdout.Reader()),
			d.write(dir+"/stderr", out.Stderr.Reader()),
			d.write(dir+"/seq", strings.NewReader(strconv.Itoa(b.Seq))),
		)
	}
	if err != nil {
		err = fmt.Errorf("cannot write results to %s: %w", filepath.Join(d.root.Name(), dir), text.WithoutPath(err))
	}
	return d.identify(dir), err
}

// claimDir returns the first free directory of COLUMN/VALUE, job-NUMBER, job-NUMBER.2
// and so on. Only a job with a single row can have the first.
func (d *resultsDir) claimDir(b Batch) string {
	byNumber := "job-" + strconv.Itoa(b.Seq)
	candidates := []string{byNumber}
	if len(b.Rows) == 1 {
		candidates = []string{d.dirOfRow(b.Rows[0]), byNumber}
	}
	for _, dir := range candidates {
		if d.claim(dir) {
			return dir
		}
	}
	for n := 2; ; n++ {
		dir := byNumber + "." + strconv.Itoa(n)
		if d.claim(dir) {
			return dir
		}
	}
}

// claim reserves a directory, unless it holds the output of a job of this run, or of
// one that a resumed run takes as done.
func (d *resultsDir) claim(dir string) bool {
	path := d.identify(dir)
	key := joblog.KeyOf([]string{path})
	if d.used[key] || d.log.Protects(path) {
		return false
	}
	d.used[key] = true
	return true
}

// identify returns a directory's path in a form that JSON can hold, and that is the same
// for all its spellings.
func (d *resultsDir) identify(dir string) string {
	path := filepath.Join(d.path, dir)
	if !utf8.ValidString(path) {
		path = strconv.Quote(path)
	}
	if runtime.GOOS == "darwin" { // where file names ignore case by default
		path = strings.ToLower(path)
	}
	return path
}

func (d *resultsDir) dirOfRow(row []string) string {
	var names []string
	for i, value := range row {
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
