package driver

import (
	"errors"
	"strconv"
	"strings"

	"github.com/docker/go-units"
	"github.com/spf13/pflag"

	"github.com/bossworker/bossworker/internal/process"
)

// minBudget is about what the boss and a few workers take by themselves.
const minBudget = 64 << 20

// PoolFlags are the resources of a whole pool.
type PoolFlags struct {
	MemoryBudget int64
	GPUs         []string
}

// Register adds the flags to fs.
func (f *PoolFlags) Register(fs *pflag.FlagSet) {
	fs.Func("memory-budget", "keep all jobs together within `SIZE`, or a share such as 50%", f.setBudget)
	fs.StringSliceVar(&f.GPUs, "gpu-ids", nil, "the devices for --gpus, as a `LIST` such as 0,1 (default $CUDA_VISIBLE_DEVICES, or all)")
}

func (f *PoolFlags) setBudget(s string) (err error) {
	number, share := strings.CutSuffix(s, "%")
	if share {
		var percent float64
		percent, err = strconv.ParseFloat(number, 64)
		total, _ := process.MachineMemory()
		f.MemoryBudget = 0
		if percent > 0 && percent <= 100 {
			f.MemoryBudget = int64(float64(total) * percent / 100)
		}
	} else {
		f.MemoryBudget, err = units.RAMInBytes(s)
	}
	if err != nil || f.MemoryBudget < minBudget {
		return errors.New("want a size of 64M or more, as in 8G, or a share of the machine's memory, as in 50%")
	}
	return nil
}
