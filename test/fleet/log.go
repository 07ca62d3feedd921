package fleet

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"
)

const awaitTimeout = 30 * time.Second

// Event is a line of a log, and when it arrived.
type Event struct {
	At   time.Time
	Text string
}

// Log is what a server has seen.
type Log struct {
	mu     sync.Mutex
	events []Event
	grown  chan struct{}
}

func newLog() *Log { return &Log{grown: make(chan struct{})} }

func follow(r io.Reader) *Log {
	log := newLog()
	go func() {
		for lines := bufio.NewScanner(r); lines.Scan(); {
			log.add(lines.Text())
		}
	}()
	return log
}

func (l *Log) add(text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, Event{time.Now(), text})
	close(l.grown)
	l.grown = make(chan struct{})
}

// Clear forgets the events so far.
func (l *Log) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = nil
}

// Events returns the events so far whose text contains part.
func (l *Log) Events(part string) []Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.events), func(e Event) bool { return !strings.Contains(e.Text, part) })
}

// Await is Events, once there are at least n.
func (l *Log) Await(part string, n int) ([]Event, error) {
	for deadline := time.After(awaitTimeout); ; {
		l.mu.Lock()
		grown := l.grown
		l.mu.Unlock()
		if events := l.Events(part); len(events) >= n {
			return events, nil
		}
		select {
		case <-grown:
		case <-deadline:
			return nil, fmt.Errorf("no %d events with %q in %v", n, part, l.Events(""))
		}
	}
}

// WatchPings logs each IPv4 echo request in the namespace.
func WatchPings() (*Log, error) {
	const echoRequest = 8
	conn, err := net.ListenPacket("ip4:icmp", "0.0.0.0")
	if err != nil {
		return nil, err
	}
	log := newLog()
	go func() {
		packet := make([]byte, 1500)
		for {
			if n, _, err := conn.ReadFrom(packet); err != nil {
				return
			} else if n > 0 && packet[0] == echoRequest {
				log.add("echo request")
			}
		}
	}()
	return log, nil
}
