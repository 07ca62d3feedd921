package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	pb "github.com/bossworker/bossworker/proto"
)

const (
	// The boss of a daemon that was just killed needs a moment to release the lock.
	lockWait = 1500 * time.Millisecond
	// In a file up to this size every record is checked at the start. In a larger
	// one that would take too long, so a record is checked when it is read.
	checkedSize = 64 << 20
	// Each time that a commit outgrows the file's mapping, bbolt doubles that and copies
	// all of the transaction's values. A large mapping costs only addresses.
	firstMapping = 128 << 20
	// The file grows by its own size, within these bounds.
	leastGrowth, mostGrowth = 32 << 10, 16 << 20
)

// A refusal is a reason not to open a state, other than damage.
type refusal struct{ error }

// openFile opens a state, and brings it to the current format. It changes nothing in
// one that is damaged or too new.
func openFile(dir string) (*file, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the state's directory: %w", err)
	}
	f := &file{dir: dir, commit: (*bbolt.Tx).Commit}
	// To open a file for writing, bbolt may walk it on a goroutine whose panics cannot
	// be caught. So we walk it first.
	err := guarded(func() error { return inspect(f.path()) })
	if err == nil {
		f.db, f.handle, err = openDB(f.path())
	}
	if err != nil {
		return nil, explain(f.path(), err)
	}
	if err := f.prepare(); err != nil {
		_ = f.close() // the first error is the one that matters
		return nil, explain(f.path(), refusal{err})
	}
	return f, nil
}

// openDB opens and locks a bbolt file for writing, and returns bbolt's handle of it too.
func openDB(path string) (db *bbolt.DB, handle *os.File, err error) {
	options := &bbolt.Options{Timeout: lockWait, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: firstMapping}
	options.OpenFile = func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
		handle, err = os.OpenFile(name, flag, mode)
		return handle, err
	}
	err = guarded(func() (err error) {
		db, err = bbolt.Open(path, 0o600, options)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	// The lock may have come free because its owner has replaced the file by a compacted one.
	locked, lockedErr := handle.Stat()
	current, currentErr := os.Stat(path)
	if lockedErr != nil || currentErr != nil || !os.SameFile(locked, current) {
		return nil, nil, errors.Join(bolterrors.ErrTimeout, db.Close())
	}
	db.AllocSize = leastGrowth
	return db, handle, nil
}

func explain(path string, err error) error {
	_, refused := errors.AsType[refusal](err)
	_, system := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("another daemon is using the state in %s", filepath.Dir(path))
	case refused || system:
		return fmt.Errorf("opening the state in %s: %w", filepath.Dir(path), err)
	default:
		return fmt.Errorf("%s is damaged, and was left as it is (%w); restore it from a copy, or move it away to begin with an empty queue", path, err)
	}
}

// inspect looks for damage, and for a format that is too new.
func inspect(path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) || (err == nil && info.Size() == 0) {
		return nil
	}
	db, err := bbolt.Open(path, 0, &bbolt.Options{Timeout: lockWait, ReadOnly: true})
	if err != nil {
		return err
	}
	defer func() { _ = db.Close() }() // nothing was written
	var found int
	err = db.View(func(tx *bbolt.Tx) error {
		info, err := os.Stat(path)
		if err != nil || info.Size() < tx.Size() {
			return errors.Join(errors.New("it is cut short"), err)
		}
		found, err = versionOf(tx)
		return err
	})
	if err != nil {
		return err
	}
	names := slices.Concat(bucketsOf[:found+1]...)
	errs := make([]error, len(names))
	var checks sync.WaitGroup
	for i, name := range names {
		check := func(tx *bbolt.Tx) error { return checkBucket(tx, name) }
		checks.Go(func() { errs[i] = guarded(func() error { return db.View(check) }) })
	}
	checks.Wait()
	return cmp.Or(errs...)
}

// versionOf returns the format of a file, which is 0 if it is new.
func versionOf(tx *bbolt.Tx) (int, error) {
	anyBucket, _ := tx.Cursor().First()
	if anyBucket == nil {
		return 0, nil
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return 0, errors.New("it is not a queue of bossworker's")
	}
	found, err := strconv.Atoi(string(meta.Get(versionKey)))
	switch {
	case err != nil || found < 1:
		return 0, errDamaged
	case found > version:
		return 0, refusal{fmt.Errorf("its format is version %d, and this bossworker knows only %d; use a newer one", found, version)}
	}
	return found, nil
}

func checkBucket(tx *bbolt.Tx, name []byte) error {
	b := tx.Bucket(name)
	if b == nil {
		return errDamaged
	}
	var previous []byte
	pages := pageReleaser{tx: tx}
	return b.ForEach(func(key, value []byte) error {
		value = valueOf(b, key, value)
		checked := tx.Size() <= checkedSize && !bytes.Equal(key, versionKey)
		if bytes.Compare(previous, key) >= 0 || (checked && !intact(value)) {
			return errDamaged
		}
		previous = key
		pages.read(value)
		return nil
	})
}

// prepare makes what a state lacks, and keeps other users out of it.
func (f *file) prepare() error {
	var found int
	err := f.view(func(tx *bbolt.Tx) (err error) {
		found, err = versionOf(tx)
		return err
	})
	err = errors.Join(err, os.Chmod(f.path(), 0o600), os.MkdirAll(filepath.Join(f.dir, privateDir), 0o700),
		os.RemoveAll(filepath.Join(f.dir, compactingName)))
	if err != nil || found == version {
		return err
	}
	err = f.db.Update(func(tx *bbolt.Tx) error { return upgrade(tx, found) })
	return errors.Join(err, syncDir(f.dir), syncDir(filepath.Dir(filepath.Clean(f.dir))))
}

// upgrade brings a file to the current format. It touches no job: those of version 1
// stay out of the index.
func upgrade(tx *bbolt.Tx, from int) error {
	for _, name := range slices.Concat(bucketsOf[from+1:]...) {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	meta := tx.Bucket(metaBucket)
	if from == 0 {
		if err := put(meta, countsKey, new(pb.Summary)); err != nil {
			return err
		}
	}
	return errors.Join(putNumber(meta, indexedKey, tx.Bucket(jobsBucket).Sequence()+1), meta.Put(versionKey, []byte(strconv.Itoa(version))))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if errors.Is(err, os.ErrPermission) {
		return nil // one that we may not read is not one that we have just made
	}
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
