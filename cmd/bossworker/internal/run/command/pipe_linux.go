package command

import "golang.org/x/sys/unix"

func pipe(ends []int) error { return unix.Pipe2(ends, unix.O_CLOEXEC) }
