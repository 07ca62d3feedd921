package pipes

import "golang.org/x/sys/unix"

func setSize(fd, size int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, size) }
