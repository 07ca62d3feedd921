//go:build !linux

package resident

import "time"

const bytesInPipe = 0x4004667f // FIONREAD, which package unix lacks

// Activity is not known on this system, so a program always seems busy.
func (p *Process) Activity() Activity { return Activity{} }

// CPU is not known on this system.
func (p *Process) CPU() time.Duration { return 0 }

// ResidentKiB is not known on this system.
func (p *Process) ResidentKiB() int64 { return 0 }
