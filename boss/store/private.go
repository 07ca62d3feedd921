package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/bossworker/bossworker/boss/internal/queue"
	"github.com/bossworker/bossworker/internal/span"
	pb "github.com/bossworker/bossworker/proto"
)

// privateDir holds what must leave the disk when its jobs end. In bbolt, deleted bytes
// would stay in free pages.
const privateDir = "private"

// privateFiles are the files in that directory. Each is synced before the transaction
// that refers to it commits, and removed after the one that ends its last job. A kill
// in between leaves an orphan, which the next start removes. Only the writer uses them.
type privateFiles struct{ dir string }

func newPrivateFiles(state string) privateFiles {
	return privateFiles{filepath.Join(state, privateDir)}
}

// The names of the private inputs of a batch, of a secret, and of the checkpoint of a
// job with a private input.
func inputsName(batch uint64) string  { return strconv.FormatUint(batch, 10) }
func secretName(number uint64) string { return fmt.Sprintf("secret-%d", number) }
func checkpointName(r *pb.Run) string { return fmt.Sprintf("step-%d-%d", r.Id, queue.FirstStep(r)) }

func (p privateFiles) read(name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(p.dir, name))
}

func (p privateFiles) write(name string, data []byte) error {
	file, err := os.OpenFile(filepath.Join(p.dir, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// remove leaves a file that will not go to the next start.
func (p privateFiles) remove(names []string) {
	for _, name := range names {
		_ = os.Remove(filepath.Join(p.dir, name))
	}
}

// extent returns the sizes of some of a batch's inputs, and where they begin.
func extent(jobs *pb.Run, ids span.Span) (sizes []uint32, offset int64) {
	all := jobs.Inputs.Sizes
	return all[ids.From-jobs.Id : ids.To-jobs.Id], int64(span.Size(all[:ids.From-jobs.Id]))
}

// inputs returns some of a batch's private inputs.
func (p privateFiles) inputs(jobs *pb.Run, ids span.Span) (*pb.Values, error) {
	file, err := os.Open(filepath.Join(p.dir, inputsName(jobs.Id)))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sizes, offset := extent(jobs, ids)
	values := &pb.Values{Sizes: sizes, Data: make([]byte, span.Size(sizes))}
	_, err = file.ReadAt(values.Data, offset)
	return values, err
}

// An erasure is the private inputs of jobs that have ended before the rest of their batch.
type erasure struct {
	jobs *pb.Run
	ids  span.Set
}

// erase overwrites inputs. If that fails, they still go when their batch has ended.
func (p privateFiles) erase(e erasure) {
	file, err := os.OpenFile(filepath.Join(p.dir, inputsName(e.jobs.Id)), os.O_WRONLY, 0)
	if err != nil {
		return
	}
	defer file.Close()
	for _, ids := range e.ids {
		sizes, offset := extent(e.jobs, ids)
		_, _ = file.WriteAt(make([]byte, span.Size(sizes)), offset)
	}
}

func (t *txn) writePrivate(name string, data []byte) error {
	t.newFiles = append(t.newFiles, name)
	return t.w.private.write(name, data)
}

// erasePrivate sees to the private inputs of a batch's jobs that have just ended.
func (t *txn) erasePrivate(b *batch) error {
	ended := span.Collect(b.erased)
	b.erased = nil
	switch {
	case len(ended) == 0:
		return nil
	case len(b.table.Runs) == 0:
		t.obsoleteFiles = append(t.obsoleteFiles, inputsName(b.ids.From))
		return nil
	}
	jobs, err := t.w.file.readRun(t.tx.Bucket(jobsBucket), b.ids, true)
	t.erasures = append(t.erasures, erasure{jobs, ended})
	return err
}

// addSecret stores a secret, and returns its number, which is 0 if it is empty.
func (t *txn) addSecret(secret []byte) (uint64, error) {
	if len(secret) == 0 {
		return 0, nil
	}
	number, err := t.tx.Bucket(secretsBucket).NextSequence()
	if err != nil {
		return 0, err
	}
	return number, t.writePrivate(secretName(number), secret)
}

func (t *txn) writeSecrets() error {
	bucket := t.tx.Bucket(secretsBucket)
	for number, change := range t.secrets {
		users, err := readNumber(bucket, numberKey(number))
		if err != nil {
			return err
		}
		users += uint64(change) // a negative change wraps round to a subtraction
		if users == 0 {
			t.obsoleteFiles = append(t.obsoleteFiles, secretName(number))
		}
		if err := putNumber(bucket, numberKey(number), users); err != nil {
			return err
		}
	}
	return nil
}

// moveCheckpoint keeps the input of the step at which a deferred chain goes on, and
// deletes the one that it no longer needs.
func (t *txn) moveCheckpoint(b *batch, transition queue.Transition, event queue.Event) error {
	from, to := transition.From, transition.To
	if queue.FirstStep(from) == queue.FirstStep(to) {
		return nil
	}
	bucket, isPrivate := t.tx.Bucket(checkpointsBucket), b.table.Spec.Private
	for id := from.Id; id < span.Of(from).To && queue.FirstStep(from) > 0; id++ {
		if isPrivate {
			t.obsoleteFiles = append(t.obsoleteFiles, checkpointName(span.Cut(from, span.One(id))))
		} else if err := deleteRun(bucket, span.One(id)); err != nil {
			return err
		}
	}
	deferred, isDeferred := event.(queue.Defer)
	switch {
	case !isDeferred || queue.FirstStep(to) == 0:
		return nil
	case isPrivate:
		return t.writePrivate(checkpointName(to), deferred.Input)
	default:
		return putRun(bucket, &pb.Run{Id: to.Id, Count: 1, Inputs: &pb.Values{Data: deferred.Input}})
	}
}

func (w *writer) readCheckpoint(r *pb.Run) (input []byte, err error) {
	if r.Spec.Private {
		return w.private.read(checkpointName(r))
	}
	err = w.file.view(func(tx *bbolt.Tx) error {
		checkpoint, err := w.file.readRun(tx.Bucket(checkpointsBucket), span.Of(r), true)
		input = checkpoint.GetInputs().GetData()
		return err
	})
	return input, err
}

// removeOrphans removes the private data of jobs that have ended, or were never accepted.
func (s *store) removeOrphans(ctx context.Context) error {
	dir, err := os.Open(s.writer.private.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(housekeepingStep)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = s.writer.changeAlone(ctx, func(t *txn) error { return each(names, t.removeOrphan) })
		}
		if err != nil {
			return err
		}
	}
}

func (t *txn) removeOrphan(name string) error {
	inUse, err := t.inUse(name)
	if err == nil && !inUse {
		t.obsoleteFiles = append(t.obsoleteFiles, name)
	}
	return err
}

// inUse reports whether an unfinished job needs a private file. Of one with the inputs
// of several jobs, it erases what is not needed.
func (t *txn) inUse(name string) (bool, error) {
	digits, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(name, "secret-"), "step-"), "-")
	number, _ := strconv.ParseUint(digits, 10, 52) // a strange name is in nobody's use
	if name == secretName(number) {
		users, err := readNumber(t.tx.Bucket(secretsBucket), numberKey(number))
		return users > 0, err
	}
	b, err := t.open(span.One(number))
	if b == nil || err != nil {
		return false, err
	}
	if name != inputsName(b.ids.From) {
		return slices.ContainsFunc(b.table.Within(span.One(number)), func(r *pb.Run) bool { return name == checkpointName(r) }), nil
	}
	ended := span.Set{b.ids}
	for _, r := range b.table.Runs {
		ended.Remove(span.Of(r))
	}
	b.erased = ended
	return b.table.Spec.Private, t.erasePrivate(b)
}
