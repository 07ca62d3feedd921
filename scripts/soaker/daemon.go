package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
)

// soakDaemon soaks a daemon that keeps its queue on disk.
func (s *soak) soakDaemon(q quota) error {
	v := s.loneService(filepath.Join(s.dir, "queue"))
	if err := v.runUnderLoad(q.part(3, 4)); err != nil {
		return err
	}
	for range q.faults/200 + 1 {
		if err := s.killUnderClient(v.daemons[0]); err != nil {
			return err
		}
	}
	return v.runWithOutages(q.part(1, 4))
}

// killUnderClient kills a daemon's boss while it runs the jobs of a connected client.
func (s *soak) killUnderClient(m *daemon) error {
	if err := m.start(); err != nil {
		return err
	}
	p := m.dialed.Load()
	p.durable, p.bosses = false, func() []boss { return []boss{p.boss} }
	s.loadUntil(s.newRandom(), p, "boss killed")
	m.awaitEnd()
	s.requireClean("a daemon's death under a client")
	return nil
}

// loneService returns a service of one daemon, which keeps its state in dir.
func (s *soak) loneService(dir string) *service {
	v := &service{soak: s, daemons: []*daemon{s.newDaemon(0, 4, store.Options{Dir: dir})}}
	v.outages = []outage{v.restartDaemon}
	return v
}

// A daemon is started again and again on one socket and one queue. Only one goroutine
// starts and ends it, and any may use its client.
type daemon struct {
	config client.Daemon
	owner  *client.Pool
	dialed atomic.Pointer[testPool]
}

func (s *soak) newDaemon(number, workers int, queue client.Queue) *daemon {
	socket := filepath.Join(s.dir, fmt.Sprint("socket", number))
	return &daemon{config: client.Daemon{Config: s.poolConfig(workers), Socket: socket, Queue: queue}}
}

func (m *daemon) start() error {
	owner, boss, err := withBoss(func() (*client.Pool, error) { return client.Serve(m.config) })
	if err != nil {
		return err
	}
	pool, err := client.Dial(m.config.Socket)
	if err != nil {
		return errors.Join(err, owner.Close())
	}
	m.owner = owner
	m.dialed.Store(&testPool{Pool: pool, boss: boss, durable: true})
	return nil
}

func (m *daemon) shutDown() error {
	return errors.Join(m.dialed.Load().Shutdown(context.Background()), m.owner.Shutdown(context.Background()))
}

func (m *daemon) kill() { signalChild(ownPID, m.dialed.Load().boss.pid, syscall.SIGKILL) }

// awaitEnd returns when the daemon's owner and its client have noticed that it has gone.
func (m *daemon) awaitEnd() {
	<-m.owner.Done()
	<-m.dialed.Load().Done()
}
