package process

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	userTimeField   = 11
	systemTimeField = 12
	clockTick       = 10 * time.Millisecond // as /proc reports it on every architecture

	// The flag of a process that has been forked, and has not called exec.
	forkedOnly = 0x40

	// A forked process shares pages with its parent. Finding out how many takes time in
	// proportion to its size, so it is done only for large ones, and not often.
	sharingMatters = 16 << 20
	sharingTTL     = 500 * time.Millisecond
)

// A Census counts the boss and all processes below it. It remembers whose each
// process is, so that a count reads little more than two small files for each
// member. The zero value is ready for one goroutine in the boss.
type Census struct {
	known     map[int]*entry
	countedAt time.Time
	buffer    [1024]byte
}

type entry struct {
	member   Member
	outsider bool
	started  string // tells a reused pid from the process that had it
	parent   int
	forked   bool // it has not called exec
	resident int64

	sharedPart float64 // of resident
	sharedAt   time.Time
}

// Count returns the members as they are now.
func (c *Census) Count() []Member {
	// Outsiders are never looked at again, which is safe until the pids can have wrapped.
	if time.Since(c.countedAt) > 2*time.Second {
		c.known = nil
	}
	c.countedAt = time.Now()
	pids, _ := everyPID()
	current := make(map[int]*entry, len(pids))
	for _, pid := range pids {
		c.visit(pid, current)
	}
	c.known = current
	for _, e := range current {
		if parent := current[e.parent]; e.forked && !e.outsider && parent != nil && !parent.outsider {
			e.measureSharing(parent)
		}
	}
	var members []Member
	for _, e := range current {
		if !e.outsider {
			e.member.Memory = int64(float64(e.resident) * (1 - e.sharedPart))
			members = append(members, e.member)
		}
	}
	return members
}

// visit adds a process to current, after its ancestors. It returns nil if it has gone.
func (c *Census) visit(pid int, current map[int]*entry) *entry {
	if e := current[pid]; e != nil {
		return e
	}
	before := c.known[pid]
	if before != nil && before.outsider {
		current[pid] = before
		return before
	}
	text := c.read(pid, "stat")
	s := stat(strings.Fields(string(text[bytes.LastIndexByte(text, ')')+1:])))
	if len(s) <= startField {
		return nil
	}
	e := &entry{outsider: true, started: s[startField], parent: s.number(parentField), forked: s.number(flagsField)&forkedOnly != 0}
	if before != nil && before.started == e.started && before.forked == e.forked {
		before.parent = e.parent
		current[pid], e = before, before
	} else {
		current[pid] = e
		c.identify(pid, e, current)
	}
	// A process that has only just been forked mostly has its parent's pages, until it execs.
	if !e.outsider && (e == before || !e.forked) {
		e.member.CPU = time.Duration(s.number(userTimeField)+s.number(systemTimeField)) * clockTick
		e.resident = c.anonymous(pid)
	}
	return e
}

// identify finds out whose a new process is. The boss adopts all orphans below it, so a
// process is a member if its parent is.
func (c *Census) identify(pid int, e *entry, current map[int]*entry) {
	if pid == os.Getpid() {
		e.outsider, e.forked, e.member = false, false, Member{PID: pid}
		return
	}
	parent := c.visit(e.parent, current)
	if parent == nil && e.parent > 0 {
		delete(current, pid) // it is being adopted, and the next count will tell by whom
		return
	}
	if parent == nil || parent.outsider {
		return
	}
	e.outsider, e.member = false, parent.member
	e.member.PID = pid
	if e.member.OfJob {
		return
	}
	found := withMark(candidate{pid: pid})
	if found.unsure {
		e.started = "" // so that the next count asks again
	}
	numbers := numbersBelow(found.mark, OwnMark())
	if len(numbers) > 0 {
		e.member.Worker = numbers[0]
	}
	if len(numbers) > 1 {
		e.member.OfJob, e.member.Job = true, numbers[1]
	}
}

// numbersBelow undoes the calls of Below that lead from one mark to another.
func numbersBelow(mark, above Mark) (numbers []uint64) {
	rest, below := strings.CutPrefix(string(mark), string(above))
	for part := range strings.SplitSeq(rest, "/") {
		n, err := strconv.ParseUint(part, 10, 64)
		if !below || err != nil {
			break
		}
		numbers = append(numbers, n)
	}
	return numbers
}

func (e *entry) measureSharing(parent *entry) {
	for _, p := range []*entry{e, parent} {
		if p.resident >= sharingMatters && time.Since(p.sharedAt) > sharingTTL {
			p.sharedAt = time.Now()
			p.sharedPart = max(0, 1-float64(proportionalSize(p.member.PID, 0))/float64(p.resident))
		}
	}
}

// anonymous returns the bytes of a process's resident memory that no file backs.
func (c *Census) anonymous(pid int) int64 {
	fields := bytes.Fields(c.read(pid, "statm"))
	if len(fields) < 3 {
		return 0
	}
	resident, _ := strconv.ParseInt(string(fields[1]), 10, 64)
	backed, _ := strconv.ParseInt(string(fields[2]), 10, 64)
	return (resident - backed) * int64(os.Getpagesize())
}

// read returns a small file of a process, valid until the next call. Package os would
// make twice the system calls.
func (c *Census) read(pid int, name string) []byte {
	fd, err := unix.Open("/proc/"+strconv.Itoa(pid)+"/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	n, _ := unix.Read(fd, c.buffer[:])
	_ = unix.Close(fd)
	return c.buffer[:max(n, 0)]
}
