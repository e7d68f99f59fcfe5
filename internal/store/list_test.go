package store

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (f *fixture) listAll(q Query) []string {
	f.t.Helper()
	var ids []string
	for q.Limit = 4; ; {
		jobs, next, err := f.List(f.ctx, q)
		testkit.Check(f.t, err)
		for _, job := range jobs {
			ids = append(ids, job.GetId())
		}
		if q.Cursor = next; next == "" {
			return ids
		}
	}
}

func TestListMergesPoolsAndStates(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := newPool("other")
	var all, ours, ended []string
	for i := range 30 {
		id := f.submit(func(s *Submission) {
			if i%2 == 0 {
				s.Pool = other
			}
			if i%5 == 0 {
				s.Delay = later
			}
		})
		all = slices.Insert(all, 0, id)
		if i%2 == 1 {
			ours = slices.Insert(ours, 0, id)
		}
		if i%3 == 0 {
			testkit.Must(f.Cancel(f.ctx, id, ""))
			ended = slices.Insert(ended, 0, id)
		}
	}
	waiting := slices.DeleteFunc(slices.Clone(all), func(id string) bool { return slices.Contains(ended, id) })

	for q, want := range map[Query][]string{
		{}: all, {Function: "fn"}: ours, {State: cancelled}: ended, {State: queued}: waiting, {State: running}: nil, {Function: "none"}: nil,
	} {
		if diff := cmp.Diff(want, f.listAll(q)); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", q, diff)
		}
	}
	if _, _, err := f.List(f.ctx, Query{Cursor: "page two", Limit: 1}); !errors.Is(err, ErrBadCursor) {
		t.Errorf("a made-up cursor gives %v", err)
	}
}

func TestFeedGivesEachChangeOnce(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	before := f.submit()
	feed := testkit.Must(f.NewFeed(f.ctx))
	read := func() map[string][]fnfleetv1.JobState {
		seen := map[string][]fnfleetv1.JobState{}
		for more := true; more; {
			var (
				jobs []*fnfleetv1.Job
				err  error
			)
			jobs, more, err = feed.Next(f.ctx, f.pool.ID)
			testkit.Check(t, err)
			for _, job := range jobs {
				seen[job.GetId()] = append(seen[job.GetId()], job.GetState())
			}
		}
		return seen
	}

	attempt := f.take(f.Store)
	fresh := f.submit()
	if diff := cmp.Diff(map[string][]fnfleetv1.JobState{before: {running}, fresh: {queued}}, read()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	// A reader that is several pages behind still gets each job's last state.
	f.finish(attempt, Outcome{Verdict: Succeeded})
	want := map[string][]fnfleetv1.JobState{before: {succeeded}}
	for i := range 2*batchSize + 1 {
		id := f.submit()
		want[id] = []fnfleetv1.JobState{queued}
		if i%2 == 0 {
			want[id][0] = testkit.Must(f.Cancel(f.ctx, id, "")).GetState()
		}
	}
	if diff := cmp.Diff(want, read()); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if again := read(); len(again) > 0 {
		t.Errorf("with no change, got %v", again)
	}
}
