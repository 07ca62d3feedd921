package store_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/client"
	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // these tests are written in its words
	"github.com/bossworker/bossworker/test/testproc"
)

func (h *fixture) file() string { return filepath.Join(h.Dir, "queue.db") }

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return data
}

func TestStaleSocketAndEmptyFile(t *testing.T) {
	t.Parallel()
	h := newFixture(t, 1)
	// It never listens, since another test's fork could keep a listener alive for a moment.
	stale, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	Must(t, err)
	Must(t, errors.Join(syscall.Bind(stale, &syscall.SockaddrUnix{Name: h.Socket}), syscall.Close(stale), os.WriteFile(h.file(), nil, 0o644)))
	_, err = client.Dial(h.Socket)
	Equal(t, "nobody listens", errors.Is(err, client.ErrNoDaemon), "true")
	pool := h.serve()
	Equal(t, "a job", Outcomes(t, pool, Enqueue(t, Dial(t, h.Socket), Double, 1)...), "ok/1")
	for path, want := range map[string]string{h.Socket: "Srw-------", h.file(): "-rw-------", filepath.Join(h.Dir, "private"): "drwx------"} {
		info, err := os.Stat(path)
		Must(t, err)
		Equal(t, path, info.Mode(), want)
	}
}

func TestSecondDaemonSaysSoAndHarmsNothing(t *testing.T) {
	t.Parallel()
	h, other := newFixture(t, 1), newFixture(t, 1)
	h.serve()
	_, err := h.tryServe()
	Refused(t, err, "another daemon is using the state in "+h.Dir)
	other.Socket = h.Socket
	_, err = other.tryServe()
	Refused(t, err, "another daemon is listening on "+h.Socket)
	other.Socket = h.file()
	_, err = other.tryServe()
	Refused(t, err, "is not one")
	pool := Dial(t, h.Socket)
	Equal(t, "a job", Outcomes(t, pool, Enqueue(t, pool, Double, 1)...), "ok/1")
}

func TestDamagedOrNewerStateIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	h := newFixture(t, -1)
	pool := h.serve()
	Enqueue(t, pool, Act, slices.Repeat([]Script{{Name: "findme"}}, 3000)...)
	Must(t, pool.Shutdown(t.Context()))
	good, page := read(t, h.file()), os.Getpagesize()
	edited := func(edit func(*bbolt.Tx) error) []byte {
		Must(t, os.WriteFile(h.file(), good, 0o600))
		db, err := bbolt.Open(h.file(), 0o600, &bbolt.Options{NoFreelistSync: true})
		Must(t, err)
		Must(t, errors.Join(db.Update(edit), db.Close()))
		return read(t, h.file())
	}
	for _, c := range []struct {
		data []byte
		want string
	}{
		{[]byte("not a database"), "is damaged"},
		{bytes.Repeat([]byte("text "), 20_000), "is damaged"},
		{good[:5*page], "is damaged"},
		{slices.Concat(good[:2*page], make([]byte, len(good)-2*page)), "is damaged"},
		{slices.Concat(good[:2*page], bytes.Repeat([]byte{0xa5}, len(good)-2*page)), "is damaged"},
		{bytes.Replace(good, []byte("findme"), []byte("findus"), 1), "is damaged"},
		{edited(func(tx *bbolt.Tx) error { return tx.DeleteBucket([]byte("meta")) }), "not a queue of bossworker's"},
		{edited(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("version"), []byte("3")) }), "version 3, and this bossworker knows only 2"},
	} {
		Must(t, os.WriteFile(h.file(), c.data, 0o600))
		_, err := h.tryServe()
		Refused(t, err, c.want)
		Equal(t, "left as it was", bytes.Equal(read(t, h.file()), c.data), "true")
	}
}

// stateHas reports whether any file of the state has the text.
func (h *fixture) stateHas(text string) (found bool) {
	Must(h.t, filepath.WalkDir(h.Dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path) // a directory has none
		found = found || bytes.Contains(data, []byte(text))
		return nil
	}))
	return found
}

func TestPrivateInputLeavesTheDiskWithItsJob(t *testing.T) {
	t.Parallel()
	s, h := NewTracker(t), newFixture(t, 1)
	orphan := filepath.Join(h.Dir, "private", "999")
	Must(t, errors.Join(os.Mkdir(filepath.Dir(orphan), 0o700), os.WriteFile(orphan, []byte("left by a kill"), 0o600)))
	pool := h.serve()
	first, second := Script{Fault: "secret-1"}, s.Gated("second")
	second.Fault = "secret-2"
	ids, err := Act.Enqueue(t.Context(), pool, client.Filing{Private: true}, first, second, Script{Fault: "secret-3"})
	Must(t, err)
	Outcomes(t, pool, ids[0])
	Must(t, pool.Cancel(t.Context(), ids[2]))
	Equal(t, "secrets on disk", []bool{h.stateHas("secret-1"), h.stateHas("secret-2"), h.stateHas("secret-3")}, "[false true false]")
	s.Open()
	Equal(t, "the job between", Outcomes(t, pool, ids[1]), "ok/1")
	Equal(t, "a secret on disk", h.stateHas("secret-"), "false")
	testproc.Until(t, "the orphan's removal", func() bool { return !h.stateHas("left by a kill") })
}
