package process

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// closedFD in syscall.ProcAttr.Files leaves that number closed in the child.
const closedFD = ^uintptr(0)

// privateFDs are the numbers of the descriptors that a parent gives to its child.
// They are the lowest that the application has not inherited itself, so that jobs
// find the caller's descriptors, such as make's jobserver, where the caller put them.
type privateFDs struct{ parent, handshake, ledger, arena int }

const fdsFormat = "%d,%d,%d,%d"

func (f privateFDs) variable() string {
	return fdsVariable + "=" + fmt.Sprintf(fdsFormat, f.parent, f.handshake, f.ledger, f.arena)
}

// ownFDs reads this child's numbers from the environment. Without the variable
// they are those of version 1 of the worker protocol, which has no arena.
func ownFDs() privateFDs {
	f := privateFDs{parent: 3, handshake: 4, ledger: 5, arena: -1}
	_, _ = fmt.Sscanf(os.Getenv(fdsVariable), fdsFormat, &f.parent, &f.handshake, &f.ledger, &f.arena)
	return f
}

// A fileTable is a child's descriptors, by their numbers there.
type fileTable []uintptr

// add puts a file at the lowest free number and returns that, or -1 for no file.
func (t *fileTable) add(file *os.File) int {
	if file == nil {
		return -1
	}
	number := slices.Index(*t, closedFD)
	if number < 0 {
		number = len(*t)
		*t = append(*t, closedFD)
	}
	(*t)[number] = file.Fd()
	return number
}

// inheritable returns the descriptors from 3 up that an exec would keep. They are
// named explicitly to ForkExec, which otherwise may overwrite one while it moves
// the others into place.
func inheritable() fileTable {
	var table fileTable
	// ForkExec needs free numbers above all that it is given. Those that leave it none
	// are not named, and stay open all the same.
	const room = 16
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	entries, _ := os.ReadDir("/dev/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		if fd < 3 || uint64(fd+room) > limit.Cur || err != nil || flags&unix.FD_CLOEXEC != 0 {
			continue
		}
		table.keep(fd)
	}
	return table
}

// inherited is what this child's parent passed on of the application's descriptors.
var inherited fileTable

// inheritedVariable tells a child which of a table's descriptors are inherited, before
// the private ones are added. That is much quicker than for the child to look.
func (t fileTable) inheritedVariable() string {
	var numbers []string
	for number, fd := range t[3:] {
		if fd != closedFD {
			numbers = append(numbers, strconv.Itoa(3+number))
		}
	}
	return inheritedVariable + "=" + strings.Join(numbers, " ")
}

func readInherited() (table fileTable) {
	for number := range strings.FieldsSeq(os.Getenv(inheritedVariable)) {
		fd, _ := strconv.Atoi(number)
		table.keep(fd)
	}
	return table
}

// keep adds a descriptor at its own number to a table that begins at 3.
func (t *fileTable) keep(fd int) {
	for len(*t) <= fd-3 {
		*t = append(*t, closedFD)
	}
	(*t)[fd-3] = uintptr(fd)
}

// Files returns the descriptors for a new process: the three given, and then
// those that the application inherited, at the same numbers.
func Files(stdin, stdout, stderr uintptr) []uintptr {
	if role == Application {
		return append(fileTable{stdin, stdout, stderr}, inheritable()...)
	}
	return append(fileTable{stdin, stdout, stderr}, inherited...)
}
