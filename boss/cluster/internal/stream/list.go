package stream

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A Listing is a stream's state, and those of its subjects that match a filter.
type Listing struct {
	Subjects []string // sorted
	// Now is the server's time.
	Now time.Time
	// LastSeq is the latest write when the listing began.
	LastSeq         uint64
	AllSubjects     uint64
	Bytes, MaxBytes int64
}

// A page is one answer to a request for a stream's state.
type page struct {
	jetstream.StreamInfo
	Total int                 `json:"total"`
	Error *jetstream.APIError `json:"error"`
}

// List returns the stream's state and, unless the filter is empty, every matching
// subject that exists throughout the call.
func (s *Stream) List(ctx context.Context, filter string) (Listing, error) {
	return joinPages(func(offset int) (*page, error) { return s.page(ctx, filter, offset) })
}

// joinPages reads a listing to its end. A page is found by its offset in the sorted
// subjects, and those before it may have expired since the page before. The client
// library would then skip as many live ones. Here each page must overlap the last.
func joinPages(get func(offset int) (*page, error)) (Listing, error) {
	var listing Listing
	for offset, overlap := 0, 1<<10; ; {
		p, err := get(offset)
		if err != nil {
			return Listing{}, err
		}
		subjects := slices.Sorted(maps.Keys(p.State.Subjects))
		end := offset + len(subjects)
		if listing.Now.IsZero() {
			listing = Listing{
				Now: p.TimeStamp, LastSeq: p.State.LastSeq, AllSubjects: p.State.NumSubjects,
				Bytes: int64(p.State.Bytes), MaxBytes: p.Config.MaxBytes,
			}
		} else {
			last := listing.Subjects[len(listing.Subjects)-1]
			if offset > 0 && (len(subjects) == 0 || subjects[0] > last) {
				offset = max(offset-overlap, 0)
				overlap *= 2
				continue
			}
			subjects = slices.DeleteFunc(subjects, func(subject string) bool { return subject <= last })
		}
		listing.Subjects = append(listing.Subjects, subjects...)
		if end >= p.Total {
			return listing, nil
		}
		offset, overlap = end-min(1<<10, (end-offset)/2), 1<<10
	}
}

func (s *Stream) page(ctx context.Context, filter string, offset int) (*page, error) {
	request, err := json.Marshal(struct {
		Filter string `json:"subjects_filter,omitempty"`
		Offset int    `json:"offset,omitempty"`
	}{filter, offset})
	if err != nil {
		return nil, err
	}
	ask := func(ctx context.Context) (*page, error) {
		reply, err := s.client.bulk.Conn().RequestWithContext(ctx, jetstream.DefaultAPIPrefix+"STREAM.INFO."+s.name, request)
		if err != nil {
			return nil, err
		}
		p := new(page)
		err = json.Unmarshal(reply.Data, p)
		switch {
		case err != nil:
			return nil, err
		case p.Error != nil:
			return nil, p.Error
		case p.Cluster != nil && p.Cluster.Leader == "":
			return nil, errors.New("the stream has no leader")
		}
		return p, nil
	}
	return retryUntimed(ctx, s.client, func(ctx context.Context, timeout time.Duration) (*page, error) {
		return whileReceiving(ctx, s.client, timeout, ask)
	})
}
