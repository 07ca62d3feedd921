package process

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// The fields of /proc/PID/stat that follow the name.
const (
	stateField    = 0
	parentField   = 1
	groupField    = 2
	sessionField  = 3
	flagsField    = 6
	threadsField  = 17
	startField    = 19
	residentField = 21
	codeField     = 23 // 0 until an exec is complete
	envStartField = 47
	envEndField   = 48
)

// Two of the flags.
const (
	exiting      = 0x4
	kernelThread = 0x200000
)

type stat []string

func readStat(pid int) (stat, error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:]))
	if err == nil && len(fields) <= envEndField {
		err = syscall.ESRCH
	}
	return fields, err
}

// scarce reports whether a file could not be read for want of a descriptor.
func scarce(err error) bool { return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) }

func (s stat) number(field int) int {
	n, _ := strconv.Atoi(s[field])
	return n
}

var ownStart = sync.OnceValue(func() int {
	if s, err := readStat(os.Getpid()); err == nil {
		return s.number(startField)
	}
	return 0
})

// candidates returns the live processes that are no older than this one. It lists
// them a second time, for the child of one that forked and exited meanwhile.
func candidates() []candidate {
	seen := map[int]bool{os.Getpid(): true}
	return append(unseen(seen), unseen(seen)...)
}

func everyPID() (pids []int, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func unseen(seen map[int]bool) []candidate {
	pids, err := everyPID()
	if scarce(err) {
		return []candidate{{unread: true}}
	}
	var found []candidate
	for _, pid := range pids {
		if seen[pid] {
			continue
		}
		seen[pid] = true
		s, err := readStat(pid)
		if scarce(err) {
			return append(found, candidate{unread: true})
		}
		if err != nil || s.number(startField) < ownStart() {
			continue
		}
		kernel, dead := s.number(flagsField)&kernelThread != 0, s[stateField] == "Z" && s.number(threadsField) <= 1
		if !kernel && !dead {
			found = append(found, withMark(candidate{pid: pid, parent: s.number(parentField), session: s.number(sessionField)}))
		}
	}
	return found
}

func withMark(p candidate) candidate {
	environment, err := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ")
	p.unread = scarce(err)
	for entry := range bytes.SplitSeq(environment, []byte{0}) {
		if value, ok := bytes.CutPrefix(entry, []byte(markVariable+"=")); ok {
			p.mark = Mark(value)
		}
	}
	if p.mark == "" {
		p.tag = readTag(p.pid)
	}
	// An exec ends the reading early, or leaves nothing to read yet.
	if err == nil && (p.mark == "" || environment[len(environment)-1] != 0) {
		s, err := readStat(p.pid)
		p.unread = scarce(err)
		p.unsure = err == nil && s.number(flagsField)&exiting == 0 &&
			(s.number(codeField) == 0 || s.number(envEndField)-s.number(envStartField) != len(environment))
	}
	return p
}
