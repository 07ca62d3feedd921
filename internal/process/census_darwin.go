package process

// A Census finds no processes on macOS, so memory is neither sampled nor governed.
type Census struct{}

// Count returns no members.
func (*Census) Count() []Member { return nil }

// MachineMemory returns zeros, for unknown.
func MachineMemory() (total, available int64) { return 0, 0 }
