package main

import "golang.org/x/sys/unix"

// adoptOrphans keeps whatever a pool leaves behind among the soak's descendants.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }
