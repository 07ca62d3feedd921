package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

const (
	// The boss of a daemon that was just killed needs a moment to let go.
	lockWait = 1500 * time.Millisecond
	// In a file up to this size every record is checked at the start. In a larger
	// one that would take too long, so a record is checked when it is read.
	checkedSize = 64 << 20
)

// A refusal is a reason not to open a state, other than damage.
type refusal struct{ error }

// load opens the state and reads its queue. It writes only to a state that is new.
func (s *store) load() error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("making the state's directory: %w", err)
	}
	path := filepath.Join(s.Dir, fileName)
	// To open a file for writing, bbolt may walk it on a goroutine whose panics cannot
	// be caught. So we walk it first.
	err := guarded(func() error { return s.inspect(path) })
	if err == nil {
		err = guarded(func() (err error) {
			s.db, err = bbolt.Open(path, 0o600, &bbolt.Options{Timeout: lockWait, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType})
			return err
		})
	}
	if err != nil {
		return explain(path, err)
	}
	if err = s.prepare(path); err != nil {
		err = refusal{err}
	} else if err = s.view(s.read); err == nil {
		return nil
	}
	_ = s.db.Close()
	return explain(path, err)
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

// guarded turns the panics and faults with which bbolt meets a damaged file into errors.
func guarded(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: %v", errDamaged, r)
		}
	}()
	return fn()
}

// inspect looks for damage, and for a format that is too new.
func (s *store) inspect(path string) (err error) {
	if info, err := os.Stat(path); errors.Is(err, os.ErrNotExist) || (err == nil && info.Size() == 0) {
		return nil
	}
	if s.db, err = bbolt.Open(path, 0, &bbolt.Options{Timeout: lockWait, ReadOnly: true}); err != nil {
		return err
	}
	defer func() { _ = s.db.Close() }()
	return s.db.View(func(tx *bbolt.Tx) error {
		if info, err := os.Stat(path); err != nil || info.Size() < tx.Size() {
			return errors.Join(errors.New("it is cut short"), err)
		}
		if first, _ := tx.Cursor().First(); first == nil {
			return nil
		}
		if err := checkVersion(tx); err != nil {
			return err
		}
		return each(buckets, func(name []byte) error { return s.check(tx, tx.Bucket(name)) })
	})
}

func checkVersion(tx *bbolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return errors.New("it is not a queue of bossworker's")
	}
	switch found, err := strconv.Atoi(string(meta.Get(versionKey))); {
	case err != nil || found < 1:
		return errDamaged
	case found > version:
		return refusal{fmt.Errorf("its format is version %d, and this bossworker knows only %d; use a newer one", found, version)}
	}
	return nil
}

func (s *store) read(tx *bbolt.Tx) error {
	defer s.shed(tx)
	s.shed(tx)
	if err := parse(tx.Bucket(metaBucket).Get(countsKey), s.counts); err != nil {
		return err
	}
	var pending pb.Pending
	read := 0
	for batch, value := range overlapping(tx.Bucket(pendingBucket), everything) {
		if err := parse(value, &pending); err != nil {
			return err
		}
		s.line.restore(&pending, batch)
		s.scanned(tx, &read, value)
	}
	s.line.resume()
	return nil
}

var everything = span.Span{From: 0, To: 1<<64 - 1}

func (s *store) check(tx *bbolt.Tx, b *bbolt.Bucket) error {
	if b == nil {
		return errDamaged
	}
	var previous []byte
	read := 0
	return b.ForEach(func(key, value []byte) error {
		value = resolve(b, key, value)
		if bytes.Compare(previous, key) >= 0 || (tx.Size() <= checkedSize && !intact(value) && !bytes.Equal(key, versionKey)) {
			return errDamaged
		}
		previous = key
		s.scanned(tx, &read, value)
		return nil
	})
}

// prepare makes what a state lacks, and keeps other users out of it.
func (s *store) prepare(path string) error {
	fresh := false
	err := errors.Join(os.Chmod(path, 0o600), os.MkdirAll(filepath.Join(s.Dir, privateDir), 0o700), s.view(func(tx *bbolt.Tx) error {
		fresh = tx.Bucket(metaBucket) == nil
		return nil
	}))
	if err != nil || !fresh {
		return err
	}
	err = s.db.Update(func(tx *bbolt.Tx) error {
		for _, name := range buckets {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		meta := tx.Bucket(metaBucket)
		return errors.Join(meta.Put(versionKey, []byte(strconv.Itoa(version))), put(meta, countsKey, s.counts))
	})
	return errors.Join(err, syncDir(s.Dir), syncDir(filepath.Dir(filepath.Clean(s.Dir))))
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

// view reads the state. Fn must not block, or the file could not grow meanwhile.
func (s *store) view(fn func(*bbolt.Tx) error) error {
	return guarded(func() error {
		return s.db.View(func(tx *bbolt.Tx) error {
			s.age(tx)
			return fn(tx)
		})
	})
}

// age counts a little reading, and sheds now and then.
func (s *store) age(tx *bbolt.Tx) {
	if s.readings.Add(1)%256 == 0 {
		s.shed(tx)
	}
}

// scanned counts a record of a long scan, and sheds now and then.
func (s *store) scanned(tx *bbolt.Tx, bytes *int, value []byte) {
	// The system maps up to 64 KiB round each page that is touched.
	if *bytes += 32 + min(len(value), 64<<10); *bytes > 16<<20 {
		*bytes = 0
		s.shed(tx)
	}
}

// shed unmaps the pages that have been read. They stay in the system's cache, but
// no longer count as the boss's memory. Tx keeps the mapping in its place.
func (s *store) shed(tx *bbolt.Tx) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, s.db.Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
}
