package space

import (
	"testing"

	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

func TestFailuresOfAllPoolsShareOneBudget(t *testing.T) {
	holding := func(function string, bytes, failed int64) Pool {
		return Pool{
			PoolEntry: store.PoolEntry{Function: function},
			Status:    store.Status{Bytes: bytes, FailedBytes: failed, MaxBytes: 100, FailedBudget: 25},
		}
	}
	got := sum([]Pool{holding("f", 30, 20), holding("f", 40, 15), holding("empty", 0, 0)})
	want := &fnfleetv1.Space{Bytes: 80, MaxBytes: 100, FailedBytes: 35, FailedBudget: 25}
	if len(got) != 1 || !proto.Equal(got["f"], want) {
		t.Errorf("got %v, want only f with %v", got, want)
	}
}
