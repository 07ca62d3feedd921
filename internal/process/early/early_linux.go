package early

import (
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func init() {
	if os.Getenv(RoleVariable) == "boss" {
		startWorkers()
	}
}

// startWorkers stops at the first error. The ordinary start meets it again, and reports it.
func startWorkers() {
	count, _ := strconv.Atoi(os.Getenv(WorkersVariable))
	_ = os.Unsetenv(WorkersVariable)
	for number := 1; number <= count; number++ {
		w, err := startWorker(os.Getenv(MarkVariable) + strconv.Itoa(number) + "/")
		if err != nil {
			return
		}
		Workers = append(Workers, w)
	}
}

// startWorker gives a worker descriptors of its own at the numbers that the boss's have.
func startWorker(mark string) (w Worker, err error) {
	parent, handshake, stderr := []int{-1, -1}, []int{-1, -1}, []int{-1, -1}
	w = Worker{Mark: mark, Ledger: -1, Arena: -1}
	defer func() {
		closeAll(parent[0], handshake[1], stderr[1])
		if err != nil {
			closeAll(parent[1], handshake[0], stderr[0], w.Ledger, w.Arena)
		}
	}()
	for _, pipe := range [][]int{parent, handshake, stderr} {
		if err := unix.Pipe2(pipe, unix.O_CLOEXEC); err != nil {
			return w, err
		}
	}
	w.Parent, w.Handshake, w.Stderr = parent[1], handshake[0], stderr[0]
	w.Ledger, err = unix.MemfdCreate("bossworker-ledger", unix.MFD_CLOEXEC)
	if err != nil {
		return w, err
	}
	w.Arena, err = unix.Open("/proc/self/fd/"+strconv.Itoa(OwnFDs.Arena), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return w, err
	}
	files := NewFileTable(0, 1, uintptr(stderr[1]), OwnFDs.Inherited)
	files.Set(OwnFDs.Parent, uintptr(parent[0]))
	files.Set(OwnFDs.Handshake, uintptr(handshake[1]))
	files.Set(OwnFDs.Ledger, uintptr(w.Ledger))
	files.Set(OwnFDs.Arena, uintptr(w.Arena))
	env := environment(map[string]string{RoleVariable: "worker", MarkVariable: mark})
	// Init functions run on the main thread, whose end is that of the process.
	attributes := &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	w.PID, err = syscall.ForkExec("/proc/self/exe", []string{os.Args[0], "bossworker-worker"}, &syscall.ProcAttr{Env: env, Files: files, Sys: attributes})
	return w, err
}

// environment returns ours, with other values for some variables that it has.
func environment(values map[string]string) []string {
	entries := os.Environ()
	for i, entry := range entries {
		name, _, _ := strings.Cut(entry, "=")
		if value, ok := values[name]; ok {
			entries[i] = name + "=" + value
		}
	}
	return entries
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd) // some may be -1
	}
}
