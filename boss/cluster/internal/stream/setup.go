package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	formatKey = "bossworker.format"
	// A server's default is 1,000, and each work queue needs one.
	maxConsumers = 64 << 10
)

// A Stream is a set of records. Its methods may be called from many goroutines.
type Stream struct {
	client        *Client
	name          string
	control, bulk jetstream.Stream
}

// Layout is the part of a stream's configuration that the cluster chooses.
type Layout struct {
	Name     string
	Format   string
	Subjects []string
	MaxBytes int64 // 0 leaves the limit as it is
	// Records is how the subjects of the stored records begin.
	Records string
	// A stream with Announcements holds records and work items, and announces each
	// write under the same subject with this beginning.
	Announcements string
	// A stream with Increments holds one counter in each record, which grows by a
	// write to the same subject with this beginning.
	Increments string
}

// apply puts the layout into a configuration, and leaves the operator's settings.
func (l Layout) apply(config *jetstream.StreamConfig) {
	config.Name = l.Name
	config.Subjects = l.Subjects
	config.MaxBytes = cmp.Or(l.MaxBytes, config.MaxBytes)
	config.Storage = jetstream.FileStorage
	if config.Metadata == nil {
		config.Metadata = map[string]string{}
	}
	config.Metadata[formatKey] = l.Format
	switch {
	case l.Increments != "":
		config.AllowMsgCounter = true
		config.MaxMsgsPerSubject = 1
		config.SubjectTransform = &jetstream.SubjectTransformConfig{Source: l.Increments + ">", Destination: l.Records + ">"}
	case l.Announcements != "":
		// Only work items have consumers, so the other records stay until they are removed.
		config.Retention = jetstream.WorkQueuePolicy
		config.Discard = jetstream.DiscardNew
		config.AllowRollup = true
		config.AllowMsgTTL = true
		config.AllowAtomicPublish = true
		config.RePublish = &jetstream.RePublish{Source: l.Records + ">", Destination: l.Announcements + ">", HeadersOnly: true}
	}
}

// Open returns a stream, or nil if there is none of that name.
func (c *Client) Open(ctx context.Context, name string) (*Stream, error) {
	open := func(js jetstream.JetStream) (jetstream.Stream, error) {
		return retry(ctx, c, func(ctx context.Context) (jetstream.Stream, error) { return js.Stream(ctx, name) })
	}
	s := &Stream{client: c, name: name}
	var err error
	s.control, err = open(c.control)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	s.bulk, err = open(c.bulk)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, errors.New("the servers do not agree yet on their streams")
	}
	return s, err
}

// Ensure opens a stream, which it creates if there is none.
func (c *Client) Ensure(ctx context.Context, layout Layout) (*Stream, error) {
	s, err := c.Open(ctx, layout.Name)
	for s == nil && err == nil {
		err = c.create(ctx, layout)
		if err == nil {
			s, err = c.Open(ctx, layout.Name)
		}
	}
	if err != nil {
		return nil, err
	}
	var want jetstream.StreamConfig
	layout.apply(&want)
	found := s.control.CachedInfo().Config
	if found.Storage != want.Storage || found.Discard != want.Discard || found.MaxAge != 0 || found.AllowDirect ||
		max(found.MaxMsgsPerSubject, 0) != want.MaxMsgsPerSubject {
		return nil, refusal{fmt.Errorf("the stream %s has been changed so that it could lose jobs: "+
			"restore its storage, its discard policy, its limits on age and per subject, and allow_direct", layout.Name)}
	}
	return s, nil
}

// create makes a stream with three replicas, or with one on a lone server. A cluster
// that cannot place three gets an error, since with fewer it would lose jobs to a
// failure that it is expected to survive.
func (c *Client) create(ctx context.Context, layout Layout) error {
	config := jetstream.StreamConfig{Replicas: 3, MaxConsumers: maxConsumers}
	layout.apply(&config)
	_, err := retry(ctx, c, func(ctx context.Context) (jetstream.Stream, error) {
		created, err := withinAccount(ctx, c.control.CreateStream, config)
		// A lone server checks an account's room for three replicas before it says that it is one.
		if hasCode(err, codeNotClustered) || (hasCode(err, codeNoStorage) && c.control.Conn().ConnectedClusterName() == "") {
			config.Replicas = 1
			created, err = withinAccount(ctx, c.control.CreateStream, config)
		}
		if hasCode(err, codeNoStorage, codeNoPeers) {
			err = fmt.Errorf("%w; a new queue needs a lone server or three that are up, each with room for its size of %d MiB", err, layout.MaxBytes>>20)
			if strings.Contains(err.Error(), "insufficient storage") {
				return nil, refusal{err}
			}
		}
		return created, err
	})
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // another boss was quicker
		return nil
	}
	return err
}

// Name returns the stream's name.
func (s *Stream) Name() string { return s.name }

// Format returns the format that the stream had when it was opened.
func (s *Stream) Format() string { return s.control.CachedInfo().Config.Metadata[formatKey] }

// Reconfigure changes the stream's layout, in one step that a kill cannot divide.
func (s *Stream) Reconfigure(ctx context.Context, layout Layout) error {
	_, err := retry(ctx, s.client, func(ctx context.Context) (jetstream.Stream, error) {
		current, err := s.client.control.Stream(ctx, s.name)
		if err != nil {
			return nil, err
		}
		config := current.CachedInfo().Config
		layout.apply(&config)
		return withinAccount(ctx, s.client.control.UpdateStream, config)
	})
	return err
}

// withinAccount configures a stream. An account with a lower limit on consumers
// refuses the stream's own, and the stream then takes the account's.
func withinAccount(
	ctx context.Context, configure func(context.Context, jetstream.StreamConfig) (jetstream.Stream, error), config jetstream.StreamConfig,
) (jetstream.Stream, error) {
	configured, err := configure(ctx, config)
	if hasCode(err, jetstream.JSErrCodeMaximumConsumersLimit) {
		config.MaxConsumers = -1
		return configure(ctx, config)
	}
	return configured, err
}
