package calls

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// failingFleet has one failed job, and counts the listings.
type failingFleet struct {
	fnfleetv1.UnimplementedJobsServer
	listings atomic.Int32
}

func (f *failingFleet) List(context.Context, *fnfleetv1.ListRequest) (*fnfleetv1.ListResponse, error) {
	f.listings.Add(1)
	return &fnfleetv1.ListResponse{Jobs: []*fnfleetv1.Job{{Id: "id"}}}, nil
}

func (*failingFleet) Get(context.Context, *fnfleetv1.GetRequest) (*fnfleetv1.GetResponse, error) {
	return &fnfleetv1.GetResponse{Job: &fnfleetv1.Job{Log: []byte("first\nlast\n")}}, nil
}

func TestAWatchAsksForAQuoteOnlyWhenItsLineChanges(t *testing.T) {
	server := new(failingFleet)
	fleet := testkit.Must(client.New(serve(t, server)))
	defer func() { _ = fleet.Close() }()
	var quotes map[string]string
	for _, round := range []struct {
		line     string
		listings int32
	}{{"1 of 1", 1}, {"1 of 1", 1}, {"2 of 2", 2}} {
		s := summary{Failing: map[string]string{"lint": round.line}}
		quotes = s.quoteFailures(t.Context(), fleet, quotes)
		if want := round.line + "; the newest one's log ends: last"; s.Failing["lint"] != want || server.listings.Load() != round.listings {
			t.Errorf("got %q after %d listings, want %q after %d", s.Failing["lint"], server.listings.Load(), want, round.listings)
		}
	}
}
