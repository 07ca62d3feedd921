package testnats

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A Proxy leads to servers, over one link for all its connections.
type Proxy struct {
	URL       string
	Up, Down  Direction
	listeners []net.Listener
}

// A Direction is one way of a link. While it is cut, nothing passes and nothing fails;
// what was sent meanwhile arrives when it is restored.
type Direction struct {
	// BytesPerSecond limits it, unless it is 0. Its connections then take turns.
	BytesPerSecond atomic.Int64
	// Version, if set, replaces the one that the server gives.
	Version atomic.Pointer[string]
	// Watch, if set, sees all data before it passes, and holds it back by not returning.
	Watch atomic.Pointer[func(data []byte)]

	gate sync.RWMutex
	turn sync.Mutex
}

// NewProxy returns a proxy with an address for each of those in url, which commas separate.
func NewProxy(url string) (*Proxy, error) {
	p := new(Proxy)
	var ends []string
	for address := range strings.SplitSeq(url, ",") {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			p.Close()
			return nil, err
		}
		p.listeners = append(p.listeners, l)
		ends = append(ends, l.Addr().String())
		go p.serve(l, address)
	}
	p.URL = strings.Join(ends, ",")
	return p, nil
}

// Close refuses new connections. Each open one lasts until one of its ends closes it.
func (p *Proxy) Close() {
	for _, l := range p.listeners {
		_ = l.Close()
	}
}

func (p *Proxy) serve(l net.Listener, address string) {
	for {
		near, err := l.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", address)
		if err != nil {
			_ = near.Close()
			continue
		}
		go p.Up.relay(far, near)
		go p.Down.relay(near, far)
	}
}

func (d *Direction) relay(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		data := buffer[:n]
		if version := d.Version.Load(); version != nil {
			data = bytes.Replace(data, []byte(`"version":"`+server.VERSION), []byte(`"version":"`+*version), 1)
		}
		if watch := d.Watch.Load(); watch != nil {
			(*watch)(data)
		}
		if rate := d.BytesPerSecond.Load(); rate > 0 {
			d.turn.Lock()
			time.Sleep(time.Duration(n) * time.Second / time.Duration(rate))
			d.turn.Unlock()
		}
		d.gate.RLock()
		_, _ = to.Write(data)
		d.gate.RUnlock()
		if err != nil {
			return
		}
	}
}

// Cut blocks some directions until restore is called, which may be done more than once.
func Cut(directions ...*Direction) (restore func()) {
	for _, d := range directions {
		d.gate.Lock()
	}
	return sync.OnceFunc(func() {
		for _, d := range directions {
			d.gate.Unlock()
		}
	})
}
