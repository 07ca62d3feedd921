package cluster_test

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	. "github.com/bossworker/bossworker/test/daemontest" //nolint:revive // see main_test.go
)

// A proxy leads to servers, over one link for all its connections.
type proxy struct {
	url      string
	up, down direction
}

// A direction is one way of a link. While it is cut, nothing passes and nothing fails;
// what was sent meanwhile arrives when it is restored.
type direction struct {
	gate sync.RWMutex
	// bytesPerSecond limits it, unless it is 0. Its connections then take turns.
	bytesPerSecond atomic.Int64
	turn           sync.Mutex
	// version, if set, replaces the one that the server gives.
	version atomic.Pointer[string]
}

func newProxy(t *testing.T, url string) *proxy {
	p := new(proxy)
	var ends []string
	for address := range strings.SplitSeq(url, ",") {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		t.Cleanup(func() { _ = l.Close() })
		ends = append(ends, l.Addr().String())
		go p.serve(l, address)
	}
	p.url = strings.Join(ends, ",")
	return p
}

func (p *proxy) serve(l net.Listener, address string) {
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
		go p.up.relay(far, near)
		go p.down.relay(near, far)
	}
}

func (d *direction) relay(to, from net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		data := buffer[:n]
		if version := d.version.Load(); version != nil {
			data = bytes.Replace(data, []byte(`"version":"`+server.VERSION), []byte(`"version":"`+*version), 1)
		}
		if rate := d.bytesPerSecond.Load(); rate > 0 {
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

// cut blocks some directions, until restore is called or the test ends.
func cut(t *testing.T, directions ...*direction) (restore func()) {
	for _, d := range directions {
		d.gate.Lock()
	}
	restore = sync.OnceFunc(func() {
		for _, d := range directions {
			d.gate.Unlock()
		}
	})
	t.Cleanup(restore)
	return restore
}
