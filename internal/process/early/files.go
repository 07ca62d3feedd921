package early

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

// Closed in syscall.ProcAttr.Files leaves that number closed in the child.
const Closed = ^uintptr(0)

// A FileTable is a new process's descriptors, by their numbers there.
type FileTable []uintptr

// Set gives the process a descriptor of ours at a number.
func (t *FileTable) Set(number int, fd uintptr) {
	for len(*t) <= number {
		*t = append(*t, Closed)
	}
	(*t)[number] = fd
}

// Add gives the process a file at the lowest free number and returns that, or -1 for no file.
func (t *FileTable) Add(file *os.File) int {
	if file == nil {
		return -1
	}
	number := slices.Index(*t, Closed)
	if number < 0 {
		number = len(*t)
	}
	t.Set(number, file.Fd())
	return number
}

// FDs are the numbers of a child's descriptors, apart from the first three.
type FDs struct {
	// These come from its parent, and are -1 if absent. They are the lowest that are not
	// inherited, so that jobs find the caller's descriptors, such as make's jobserver,
	// where the caller put them.
	Parent, Handshake, Ledger, Arena int
	// Inherited are those that the application has inherited itself.
	Inherited []int
}

// Variable returns the environment entry that tells a child its numbers.
func (f FDs) Variable() string {
	var numbers []string
	for _, fd := range append([]int{f.Parent, f.Handshake, f.Ledger, f.Arena}, f.Inherited...) {
		numbers = append(numbers, strconv.Itoa(fd))
	}
	return FDsVariable + "=" + strings.Join(numbers, " ")
}

// OwnFDs are this child's numbers. Without the variable they are those of version 1 of
// the worker protocol, which has no arena.
var OwnFDs = func() FDs {
	var numbers []int
	for word := range strings.FieldsSeq(os.Getenv(FDsVariable)) {
		fd, _ := strconv.Atoi(word)
		numbers = append(numbers, fd)
	}
	if len(numbers) < 4 {
		return FDs{Parent: 3, Handshake: 4, Ledger: 5, Arena: -1}
	}
	return FDs{Parent: numbers[0], Handshake: numbers[1], Ledger: numbers[2], Arena: numbers[3], Inherited: numbers[4:]}
}()

// NewFileTable returns a table with three standard streams, and some inherited descriptors
// at their own numbers. Those would stay open without being named, but ForkExec may then
// overwrite one while it moves the others into place.
func NewFileTable(stdin, stdout, stderr uintptr, inherited []int) FileTable {
	table := FileTable{stdin, stdout, stderr}
	for _, fd := range inherited {
		table.Set(fd, uintptr(fd))
	}
	return table
}
