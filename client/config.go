package client

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/internal/codec"
	"github.com/bossworker/bossworker/internal/shm"
	pb "github.com/bossworker/bossworker/proto"
)

// MaxWorkers is the largest size of a pool. For more jobs at once than that, see
// [Options].PerWorker.
const MaxWorkers = 4096

// AvailableMemory is a [Config].Memory that sets no budget. It delays the starts of jobs that
// the machine's or the container's free memory would not hold.
const AvailableMemory = -1

const defaultGrace = 250 * time.Millisecond

// Config describes a pool. Its zero value works.
type Config struct {
	// Workers is the number of worker processes; by default, one for each CPU.
	Workers int
	// IdleTimeout ends a worker that has had no job for that long, until only MinWorkers
	// are left, which may be 0. The pool grows back to Workers as jobs come.
	IdleTimeout time.Duration
	MinWorkers  int
	// MaxQueued is how many jobs may wait beyond those that the workers can run.
	// Past it, Submit and Add get [ErrBusy]; Map and the iterators read their input
	// more slowly instead.
	MaxQueued int

	// Timeout limits each attempt of a task that sets none, from when it starts.
	Timeout time.Duration
	// Grace is how long a handler has to return after a timeout or a cancel before
	// its worker is killed; by default 250 ms, and none if negative.
	Grace time.Duration
	// StartTimeout limits a worker's start, with its hooks and locals; by default 30 s.
	StartTimeout time.Duration
	// StopTimeout limits a worker's stop hooks and the closing of its locals; by default 10 s.
	StopTimeout time.Duration

	// MaxJobsPerWorker replaces a worker after that many jobs.
	MaxJobsPerWorker int
	// RecycleAbove replaces a worker, between jobs, once it holds that many bytes.
	RecycleAbove int64
	// MaxMemory kills a worker, and so its job, once it holds that many bytes. For both
	// limits, only memory that the system cannot reclaim counts.
	MaxMemory int64
	// Memory is a budget, in bytes, for the boss and all below it, or [AvailableMemory].
	// Only jobs that fit are started, going by their [Needs] or else by what others of
	// their task have taken. If they grow toward the budget, some are suspended.
	Memory int64
	// GPUs are the ids of the devices that jobs may ask for in their [Needs]; by default
	// those in CUDA_VISIBLE_DEVICES, or else those that nvidia-smi lists.
	GPUs []string

	// Locals lists the values that each worker opens before its first job; see [DefineLocal].
	Locals []LocalConfig
	// Setup is given to [OnWorkerStart] in every worker, replacements included.
	Setup any

	// Env has entries of the form NAME=value, which are added to the workers' environment.
	Env []string
	// Dir is the workers' directory; by default the application's.
	Dir string
	// Wrap is a command that each worker is started under, such as {"nice", "-n", "10"}.
	// The worker's own command line is appended to it.
	Wrap []string

	// Logger hears of deaths, respawns and kills, and gets what handlers log with slog.
	// Without it, the latter goes to slog's default logger. Results wait while it is called.
	Logger *slog.Logger

	private *program // set by Private.Start
	// shared keeps Setup and Locals in shared memory; nil if the workers may be unable to read that.
	shared *shm.Loans
}

func (c Config) withDefaults() Config {
	c.Workers = cmp.Or(c.Workers, runtime.GOMAXPROCS(0))
	c.Grace = cmp.Or(c.Grace, defaultGrace)
	c.StartTimeout = cmp.Or(c.StartTimeout, 30*time.Second)
	c.StopTimeout = cmp.Or(c.StopTimeout, 10*time.Second)
	return c
}

func (c *Config) memoryBudget() int64 {
	if c.Memory == AvailableMemory {
		return 0
	}
	return c.Memory
}

func checkSize(workers int) error {
	if workers < 1 || workers > MaxWorkers {
		return fmt.Errorf("a pool has from 1 to %d workers, not %d", MaxWorkers, workers)
	}
	return nil
}

func (c *Config) checkLimits() error {
	for name, value := range map[string]int64{
		"IdleTimeout": int64(c.IdleTimeout), "MinWorkers": int64(c.MinWorkers), "MaxQueued": int64(c.MaxQueued),
		"StartTimeout": int64(c.StartTimeout), "StopTimeout": int64(c.StopTimeout), "MaxJobsPerWorker": int64(c.MaxJobsPerWorker),
		"RecycleAbove": c.RecycleAbove, "MaxMemory": c.MaxMemory, "Memory": c.memoryBudget(),
	} {
		if value < 0 {
			return fmt.Errorf("%s is negative; leave it 0 for the default", name)
		}
	}
	switch {
	case c.MinWorkers > 0 && c.IdleTimeout == 0:
		return errors.New("MinWorkers has no effect without an IdleTimeout; set one, or leave MinWorkers 0")
	case c.MinWorkers > max(c.Workers, 0):
		return fmt.Errorf("MinWorkers is %d, which is more than the %d Workers; lower it, or raise Workers", c.MinWorkers, c.Workers)
	case c.MaxMemory > 0 && c.RecycleAbove >= c.MaxMemory:
		return errors.New("a worker would be killed at MaxMemory before it is replaced at RecycleAbove; set RecycleAbove lower, by at least what one job needs")
	case slices.Contains(c.GPUs, "") || len(slices.Compact(slices.Sorted(slices.Values(c.GPUs)))) < len(c.GPUs):
		return fmt.Errorf("GPUs is %q; name each device once", c.GPUs)
	}
	return checkSize(c.Workers)
}

// wire checks the configuration, and returns it as the boss takes it.
func (c *Config) wire() (*pb.Config, error) {
	config := &pb.Config{
		Workers: uint32(c.Workers), IdleTimeoutNs: int64(c.IdleTimeout), MinWorkers: uint32(c.MinWorkers),
		GraceNs: int64(max(c.Grace, 0)), StartTimeoutNs: int64(c.StartTimeout), StopTimeoutNs: int64(c.StopTimeout),
		MaxJobsPerWorker: uint64(c.MaxJobsPerWorker), RecycleAbove: c.RecycleAbove, MaxMemory: c.MaxMemory,
		MemoryBudget: c.memoryBudget(), FitMemory: c.Memory == AvailableMemory, Gpus: c.GPUs,
	}
	return config, errors.Join(c.checkLimits(), c.wireProcess(config), c.wireSettings(config))
}

// wireProcess sets what a worker's process starts with. Paths are made absolute, since
// the boss and the worker may each have another directory than the application has now.
func (c *Config) wireProcess(config *pb.Config) error {
	for _, entry := range c.Env {
		if name, _, ok := strings.Cut(entry, "="); !ok || name == "" || strings.Contains(entry, "\x00") {
			return fmt.Errorf("the entry %q of Env is not of the form NAME=value", name)
		}
		config.Env = append(config.Env, []byte(entry))
	}
	if c.Dir != "" {
		dir, err := filepath.Abs(c.Dir)
		if err == nil {
			_, err = os.Stat(dir + "/.")
		}
		if err != nil {
			return fmt.Errorf("the workers' Dir must be a directory that exists: %w", err)
		}
		config.Dir = []byte(dir)
	}
	if len(c.Wrap) == 0 {
		return nil
	}
	path, err := exec.LookPath(c.Wrap[0])
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return fmt.Errorf("the first element of Wrap must be a program, with each argument an element of its own: %w", err)
	}
	config.Wrap = [][]byte{[]byte(path)}
	for _, argument := range c.Wrap[1:] {
		config.Wrap = append(config.Wrap, []byte(argument))
	}
	return nil
}

// wireSettings sets what the hooks, the locals and the logger of a worker need.
func (c *Config) wireSettings(config *pb.Config) (err error) {
	settings := workerSettings{LogLevel: int(lowestLevel(c.Logger))}
	if c.Setup != nil {
		settings.SetupType = declaredName(reflect.TypeOf(c.Setup))
		config.Setup, err = encodeSetting(c.Setup, c.shared)
		if err != nil {
			return fmt.Errorf("encoding Setup: %w", err)
		}
	}
	settings.Locals, err = encodeLocals(c.Locals, c.shared)
	if err == nil {
		config.Program, err = codec.Marshal(settings)
	}
	return err
}
