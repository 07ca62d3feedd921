package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/run/command"
)

// xdgDir returns our directory below the one that a variable names, or "". The
// specification has relative paths ignored.
func xdgDir(variable string) string {
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "bossworker")
	}
	return ""
}

func defaultState() (string, error) {
	if dir := xdgDir("XDG_STATE_HOME"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%w; set it, or give the daemon's paths with flags", err)
	}
	return filepath.Join(home, ".local", "state", "bossworker"), nil
}

// A socket is the value of --socket.
type socket string

func (s *socket) register(cmd *cobra.Command) {
	cmd.Flags().StringVar((*string)(s), "socket", "", "the daemon's socket is at `PATH` (default $BOSSWORKER_SOCKET, or in $XDG_RUNTIME_DIR)")
}

// paths returns where a daemon is to listen, and then where else one may be: a
// login session has a runtime directory, and what cron starts has none.
func (s socket) paths(serving bool) ([]string, error) {
	if given := cmp.Or(string(s), os.Getenv("BOSSWORKER_SOCKET")); given != "" {
		return []string{given}, nil
	}
	var paths []string
	if dir := xdgDir("XDG_RUNTIME_DIR"); dir != "" {
		paths = append(paths, filepath.Join(dir, "socket"))
	}
	state, err := defaultState()
	if err == nil {
		paths = append(paths, filepath.Join(state, "socket"))
	}
	if len(paths) == 0 {
		return nil, err
	}
	if !serving && xdgDir("XDG_RUNTIME_DIR") == "" && xdgDir("XDG_STATE_HOME") == "" {
		paths = append(paths, fmt.Sprintf("/run/user/%d/bossworker/socket", os.Geteuid()))
	}
	return paths, nil
}

func (s socket) dial() (*client.Pool, error) {
	paths, err := s.paths(false)
	if err != nil {
		return nil, err
	}
	pool, err := client.Dial(paths[0])
	for _, path := range paths[1:] {
		if _, missing := os.Stat(path); errors.Is(err, client.ErrNoDaemon) && missing == nil {
			pool, err = client.Dial(path)
		}
	}
	if errors.Is(err, client.ErrNoDaemon) && s != "" {
		err = fmt.Errorf("%w on %s; start one with `bossworker serve --socket %[2]s`", client.ErrNoDaemon, string(s))
	}
	return pool, err
}

// use runs fn with a pool on the daemon.
func (s socket) use(fn func(*client.Pool) error) error {
	pool, err := s.dial()
	if err != nil {
		return err
	}
	defer pool.Close()
	return fn(pool)
}

// fromHere gives a command that a daemon will run this process's directory and environment.
func fromHere(job *command.Job) (err error) {
	if job.Dir, err = os.Getwd(); err != nil {
		return fmt.Errorf("the job needs the current directory: %w", err)
	}
	if job.Env = os.Environ(); len(job.Env) == 0 {
		job.Env = []string{"PWD=" + job.Dir} // with none at all, it would get the daemon's
	}
	return nil
}

// parseIDs reads job ids, and ranges such as 5-9.
func parseIDs(args []string) ([]client.JobID, error) {
	const most = 20_000_000
	var ids []client.JobID
	for word := range strings.FieldsFuncSeq(strings.Join(args, " "), func(r rune) bool { return r == ',' || r <= ' ' }) {
		first, last, isRange := strings.Cut(word, "-")
		if !isRange {
			last = first
		}
		from, fromErr := strconv.ParseUint(first, 10, 63)
		to, toErr := strconv.ParseUint(last, 10, 63)
		switch {
		case fromErr != nil || toErr != nil || to < from:
			return nil, fmt.Errorf("%q is neither a job's id nor a range such as 5-9", word)
		case to-from+uint64(len(ids)) >= most:
			return nil, fmt.Errorf("at most %d jobs can be named at once", most)
		}
		for id := from; id <= to; id++ {
			ids = append(ids, client.JobID(id))
		}
	}
	if len(ids) == 0 && len(args) > 0 {
		// An empty variable in a script must not come to mean every job.
		return nil, errors.New("the job's id is empty")
	}
	return ids, nil
}

// daemonCommands are serve and its clients.
func daemonCommands() []*cobra.Command {
	return []*cobra.Command{newServeCommand(), newSubmitCommand(), newWaitCommand(), newStatusCommand(), newLogsCommand(), newCancelCommand()}
}
