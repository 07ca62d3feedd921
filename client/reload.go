package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/bossworker/bossworker/internal/shm"
	pb "github.com/bossworker/bossworker/proto"
)

// Reload replaces all the workers by ones with a new configuration, and fails no job.
// It returns once the new ones are ready; the old ones finish their running jobs and
// stop. So for a while there are twice as many. If a new worker cannot start, the old
// ones stay with their configuration, and the error says why.
//
// The configuration is a whole one, as for [Start], except that Workers keeps the
// pool's present size if it is 0. If ctx ends first, the reload goes on.
func (p *Pool) Reload(ctx context.Context, config Config) error {
	if p.dialed() {
		return errors.New("a daemon's workers are configured where it is started")
	}
	select {
	case p.reloading <- struct{}{}:
	case <-ctx.Done():
		return contextError(ctx)
	}
	done := make(chan error, 1)
	wired, err := p.prepareReload(&config)
	if err != nil {
		config.shared.Close()
		<-p.reloading
		return fmt.Errorf("reloading the pool: %w", err)
	}
	go func() {
		done <- p.reload(config, wired)
		<-p.reloading
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return contextError(ctx)
	}
}

// prepareReload completes a configuration, and returns it as the boss takes it.
func (p *Pool) prepareReload(config *Config) (*pb.Config, error) {
	if err := context.Cause(p.closing); err != nil {
		return nil, err
	}
	p.mu.Lock()
	config.private, config.Workers = p.config.private, cmp.Or(config.Workers, p.workers)
	if p.config.shared != nil {
		config.shared = new(shm.Loans)
	}
	p.mu.Unlock()
	*config = config.withDefaults()
	return config.wire()
}

func (p *Pool) reload(config Config, wired *pb.Config) error {
	// By then, this is the settings that the pool does not use.
	defer func() { config.shared.Close() }()
	p.out.Add(len(wired.Setup)+len(wired.Program), func(m *pb.SessionRequest) { m.Reload = wired })
	select {
	case <-p.done:
		return fmt.Errorf("reloading the pool: %w", p.err)
	case answer := <-p.reloaded:
		if err := startError(answer.Failure); err != nil {
			return fmt.Errorf("reloading the pool: %w", err)
		}
	}
	p.logger.Store(config.Logger)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config.Timeout, p.config.MaxQueued, p.workers = config.Timeout, config.MaxQueued, config.Workers
	// The open groups of Submit have the old Timeout, and under load they never close.
	clear(p.submitters)
	if p.err == nil {
		p.config.shared, config.shared = config.shared, p.config.shared
	}
	return nil
}
