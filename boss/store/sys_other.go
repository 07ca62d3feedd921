//go:build !linux

package store

import "os"

// allocate does nothing here: APFS writes each change to new blocks, so those that a
// file has already are no guarantee of room.
func allocate(*os.File, int64, int64) bool { return false }

func syncData(f *os.File) error { return f.Sync() }
