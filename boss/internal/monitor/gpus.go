package monitor

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bossworker/bossworker/boss/internal/sched"
)

const nvidiaTimeout = 30 * time.Second

// A line of `nvidia-smi -L` reads: GPU 0: NAME (UUID: GPU-…). CUDA may number the
// devices differently, so they are named by their UUIDs.
const deviceLine = `(?m)^GPU \d+:.*\(UUID: ([^)\s]+)\)`

// DefaultGPUs returns the devices in CUDA_VISIBLE_DEVICES, or else those that nvidia-smi
// lists. That may take a second.
func DefaultGPUs() (ids []string) {
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set {
		for id := range strings.SplitSeq(visible, ",") {
			id = strings.TrimSpace(id)
			if id == "" || strings.HasPrefix(id, "-") || id == "NoDevFiles" {
				break // as CUDA does at an invalid entry
			}
			if !slices.Contains(ids, id) {
				ids = append(ids, id)
			}
		}
		return ids
	}
	ctx, cancel := context.WithTimeout(context.Background(), nvidiaTimeout)
	defer cancel()
	// The boss reaps all its children itself, so the exit status is not to be had here.
	listing, _ := exec.CommandContext(ctx, "nvidia-smi", "-L").Output()
	for _, match := range regexp.MustCompile(deviceLine).FindAllSubmatch(listing, -1) {
		ids = append(ids, string(match[1]))
	}
	return ids
}

// gpusFound is the answer to FindGPUs.
type gpusFound struct {
	scheduler *sched.Scheduler
	ids       []string
}

func (e gpusFound) Handle() { e.scheduler.SetDefaultGPUs(e.ids) }

// FindGPUs looks for the default devices in the background.
func (m *Monitor) FindGPUs() {
	go func() { m.loop.Post(gpusFound{m.loop.Scheduler, DefaultGPUs()}) }()
}
