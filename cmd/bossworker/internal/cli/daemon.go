package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/bossworker/bossworker/client"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/driver"
	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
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

func eachRecord(ctx context.Context, pool *client.Pool, query client.Query, fn func(client.Record) error) error {
	for record, err := range pool.Find(ctx, query) {
		if err == nil {
			err = fn(record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findIDs returns the ids of the jobs that a query selects.
func findIDs(ctx context.Context, pool *client.Pool, query client.Query) (ids []client.JobID, err error) {
	err = eachRecord(ctx, pool, query, func(r client.Record) error {
		ids = append(ids, r.ID)
		return nil
	})
	return ids, err
}

// remark writes a line to stderr that is not the command's result.
func remark(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "bossworker:", text.Line(fmt.Sprintf(format, args...)))
}

// errIncomplete ends a command that has said what it could not do.
var errIncomplete = &driver.ExitError{Code: 1}
