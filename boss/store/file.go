package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"

	"go.etcd.io/bbolt"
)

// A file is the open bbolt file. Any goroutine may call view; the other methods
// belong to the writer.
type file struct {
	dir string
	// commit is bbolt's, except in tests of a failing disk.
	commit func(*bbolt.Tx) error

	// mu is held for reading during a view, and by the writer to replace db and handle.
	mu     sync.RWMutex
	db     *bbolt.DB
	handle *os.File

	// mapped is roughly how many bytes of the file count as the boss's memory.
	mapped atomic.Int64
	// renamed is set while the directory's entry for a compacted file is not yet durable.
	renamed bool
}

// errUnconfirmed means that a change is in the file and has taken effect.
var errUnconfirmed = errors.New("the disk has not confirmed the write, so a power failure may undo it")

func (f *file) path() string { return filepath.Join(f.dir, fileName) }

// view reads the state. Fn must not block, or the file could not grow meanwhile.
func (f *file) view(fn func(*bbolt.Tx) error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return guarded(func() error {
		return f.db.View(func(tx *bbolt.Tx) error {
			f.countRead(tx, 0)
			return fn(tx)
		})
	})
}

// update runs a transaction, and commits it if fn says that it has changed anything.
// After any error but errUnconfirmed, the file is as it was.
func (f *file) update(fn func(*bbolt.Tx) (changed bool, err error)) error {
	return guarded(func() error {
		tx, err := f.db.Begin(true)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // nothing, after a commit
		// The list of free pages spares the next start a walk over the whole file, but
		// each commit must write all of it.
		const smallFile, longList = 16 << 20, 4096
		stats := f.db.Stats()
		f.db.NoFreelistSync = tx.Size() < smallFile || stats.FreePageN+stats.PendingPageN > longList
		f.db.AllocSize = int(min(max(tx.Size(), leastGrowth), mostGrowth))
		f.countRead(tx, 0)
		changed, err := fn(tx)
		if err != nil || !changed {
			return err
		}
		return f.finish(tx)
	})
}

// finish commits a transaction. Bbolt syncs the data, writes the page that makes it
// current, and syncs again. If only that last step fails, the change has taken effect,
// and a further commit can still make it durable.
func (f *file) finish(tx *bbolt.Tx) error {
	id := tx.ID()
	err := f.commit(tx)
	switch {
	case err == nil && !f.renamed:
		return nil
	case err != nil && f.currentID() < id:
		return fmt.Errorf("writing the state in %s: %w", f.dir, err)
	default:
		return f.confirm()
	}
}

func (f *file) currentID() (id int) {
	_ = f.db.View(func(tx *bbolt.Tx) error { // it fails only if nothing can be read any more
		id = tx.ID()
		return nil
	})
	return id
}

// confirm makes durable all that has taken effect, or returns errUnconfirmed.
func (f *file) confirm() error {
	tx, err := f.db.Begin(true)
	if err == nil {
		err = f.commit(tx)
	}
	if err == nil && f.renamed {
		err = syncDir(f.dir)
	}
	if err != nil {
		return fmt.Errorf("%w (%w)", errUnconfirmed, err)
	}
	f.renamed = false
	return nil
}

// usage returns how far pages reach into the file, and how many of those bytes are free.
func (f *file) usage() (size, free int64) {
	_ = f.db.View(func(tx *bbolt.Tx) error { // as in currentID
		size = tx.Size()
		return nil
	})
	return size, int64(f.db.Stats().FreeAlloc)
}

// compact replaces the file by a copy without free pages. A kill leaves one or the other.
func (f *file) compact() error {
	const transactionSize = 16 << 20
	path := filepath.Join(f.dir, compactingName)
	db, handle, err := openDB(path)
	if err != nil {
		return errors.Join(err, os.RemoveAll(path))
	}
	db.NoSync = true
	err = guarded(func() error { return bbolt.Compact(db, f.db, transactionSize) })
	db.NoSync = false
	if err == nil {
		err = db.Sync()
	}
	if err == nil {
		err = os.Rename(path, f.path())
	}
	if err != nil {
		return errors.Join(err, db.Close(), os.Remove(path))
	}
	f.mu.Lock()
	old := f.db
	f.db, f.handle, f.renamed = db, handle, true
	f.mu.Unlock()
	return errors.Join(old.Close(), f.confirm())
}

func (f *file) close() error {
	if err := f.db.Close(); err != nil {
		return fmt.Errorf("closing the state: %w", err)
	}
	return nil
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

const (
	// The system maps up to this much round each page that is touched.
	mappedAround = 64 << 10
	mostMapped   = 16 << 20
)

// countRead notes that a transaction has read some bytes in one place, and releases the
// pages of all transactions now and then.
func (f *file) countRead(tx *bbolt.Tx, bytes int) {
	if f.mapped.Add(int64(mappedAround+bytes)) > mostMapped {
		f.mapped.Store(0)
		releasePages(tx)
	}
}

// A pageReleaser releases the pages that a long scan has read, now and then.
type pageReleaser struct {
	tx    *bbolt.Tx
	bytes int
}

func (p *pageReleaser) read(value []byte) {
	p.bytes += 32 + len(value)
	if p.bytes > mostMapped {
		p.bytes = 0
		releasePages(p.tx)
	}
}

// releasePages unmaps the pages that have been read. They stay in the system's cache,
// but no longer count as the boss's memory. Tx keeps the mapping in its place.
func releasePages(tx *bbolt.Tx) {
	_, _, _ = syscall.Syscall(syscall.SYS_MADVISE, tx.DB().Info().Data, uintptr(tx.Size()), syscall.MADV_DONTNEED)
}
