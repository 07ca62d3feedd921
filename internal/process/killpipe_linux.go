package process

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// A killPipe has the kernel kill a process group when this process ends, however
// that happens. We hold both ends, and each asks for SIGKILL to be sent to the group
// when the other closes. The parent-death signal would not do: it reaches one
// process only, and is sent when the thread that forked ends, which in Go any
// goroutine that locks a thread can bring about.
type killPipe struct {
	ends  [2]int
	group int
}

// killPipes are never closed, only used again.
var killPipes = struct {
	sync.Mutex
	idle    []*killPipe
	armed   map[*killPipe]*int // the pointer identifies one use
	checkAt int                // the number armed at which to look for groups that have gone
}{armed: map[*killPipe]*int{}}

// KillWithUs has a process group killed when this process ends, unless release has
// been called by then. That kills the group at once, or spares it, and never hits a
// later group with the same number. Nothing is killed if no descriptors are left.
func KillWithUs(group int) (release func(kill bool)) {
	killPipes.Lock()
	defer killPipes.Unlock()
	p, err := idleKillPipe()
	if err != nil {
		return func(bool) {}
	}
	use := new(int)
	killPipes.armed[p] = use
	p.aim(group)
	return func(kill bool) {
		killPipes.Lock()
		defer killPipes.Unlock()
		if killPipes.armed[p] != use {
			return
		}
		if kill {
			p.signal()
		}
		p.disarm()
	}
}

func idleKillPipe() (*killPipe, error) {
	if len(killPipes.idle) == 0 && len(killPipes.armed) >= killPipes.checkAt {
		for p := range killPipes.armed {
			if errors.Is(unix.Kill(-p.group, 0), unix.ESRCH) {
				p.disarm()
			}
		}
		killPipes.checkAt = 2 * len(killPipes.armed)
	}
	if last := len(killPipes.idle) - 1; last >= 0 {
		p := killPipes.idle[last]
		killPipes.idle = killPipes.idle[:last]
		return p, nil
	}
	p := new(killPipe)
	if err := unix.Pipe2(p.ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	p.set(unix.F_SETSIG, int(unix.SIGKILL))
	p.set(unix.F_SETFL, unix.O_ASYNC)
	return p, nil
}

// aim names the group. The kernel keeps the group itself and not its number, so a
// later one with the same number is safe.
func (p *killPipe) aim(group int) {
	p.group = group
	p.set(unix.F_SETOWN, -group)
}

// signal kills the group now, since a byte that arrives sends the signal too.
func (p *killPipe) signal() {
	var b [1]byte
	if n, _ := unix.Write(p.ends[1], b[:]); n == 1 {
		_, _ = unix.Read(p.ends[0], b[:])
	}
}

func (p *killPipe) disarm() {
	p.aim(0)
	delete(killPipes.armed, p)
	killPipes.idle = append(killPipes.idle, p)
}

func (p *killPipe) set(command, value int) {
	for _, fd := range p.ends {
		_, _ = unix.FcntlInt(uintptr(fd), command, value) // only a group that has gone is refused
	}
}
