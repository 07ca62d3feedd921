package report

import (
	"time"

	"github.com/bossworker/bossworker/cmd/bossworker/internal/text"
)

const (
	memoryInterval = 100 * time.Millisecond
	// maxMemoryPoints is about one for each pixel of the chart.
	maxMemoryPoints = 2000
)

// memorySeries is the memory of a run over time, in equal periods from its start.
// Each period has the highest sample in it, so that no peak is lost when a long
// run makes the periods longer.
type memorySeries struct {
	period time.Duration
	peaks  []int64 // 0 for a period without a sample
}

func (m *memorySeries) add(at time.Duration, bytes int64) {
	if m.period == 0 {
		m.period = memoryInterval
	}
	for at/m.period >= maxMemoryPoints {
		halved := make([]int64, (len(m.peaks)+1)/2)
		for i, peak := range m.peaks {
			halved[i/2] = max(halved[i/2], peak)
		}
		m.peaks, m.period = halved, 2*m.period
	}
	i := int(at / m.period)
	for len(m.peaks) <= i {
		m.peaks = append(m.peaks, 0)
	}
	m.peaks[i] = max(m.peaks[i], bytes)
}

// record is the series as data.js reads it.
func (m *memorySeries) record() map[string]any {
	return map[string]any{"period": text.Milliseconds(m.period), "peaks": m.peaks}
}

// WatchMemory samples inUse, on a goroutine of its own, for the page's chart of
// memory over time. It returns 0 if it does not know. Call stop before Save.
func (r *Run) WatchMemory(inUse func() int64) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(memoryInterval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				if bytes := inUse(); bytes > 0 {
					r.memory.add(time.Since(r.Start), bytes)
				}
			case <-stopping:
				return
			}
		}
	}()
	return func() {
		close(stopping)
		<-stopped
	}
}
