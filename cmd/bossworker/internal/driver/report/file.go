package report

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

// Check tells at the start of a run whether Save could write path at its end. It
// refuses to replace what is no page, as in "urls --report links.txt".
func Check(path string) error {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() > 0 && !isPage(path) {
		return fmt.Errorf("cannot write the report %s: that file is not a page, and was left as it is", path)
	}
	return replace(path, nil)
}

func isPage(path string) bool {
	if strings.HasPrefix(strings.ToLower(filepath.Ext(path)), ".htm") {
		return true
	}
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	start, _ := io.ReadAll(io.LimitReader(f, int64(len("<!doctype html>"))))
	return strings.HasPrefix(page, string(start))
}

// Save writes the page to path. A reader sees the old page or the new, whole.
func (r *Run) Save(path string) error {
	return replace(path, r.Write)
}

// replace writes beside path and renames; with a nil write it only tries.
func replace(path string, write func(io.Writer) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot write the report %s: %w", path, text.WithoutPath(err))
		}
	}()
	target := path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		target = resolved
	}
	name, flags := target+"."+rand.Text()[:8]+".tmp", os.O_WRONLY|os.O_CREATE|os.O_EXCL
	old, statErr := os.Stat(path)
	if statErr == nil && !old.Mode().IsRegular() { // a device or a pipe must stay one
		if write == nil && !old.IsDir() {
			return nil
		}
		name, target, flags = path, path, os.O_WRONLY
	}
	mode := os.FileMode(0o666)
	if statErr == nil {
		mode = old.Mode().Perm()
	}
	f, err := os.OpenFile(name, flags, mode)
	if err != nil {
		return err
	}
	if name != target {
		defer func() { _ = os.Remove(name) }()
	}
	if write == nil {
		return f.Close()
	}
	if err := errors.Join(write(f), f.Close()); err != nil || name == target {
		return err
	}
	return os.Rename(name, target)
}
