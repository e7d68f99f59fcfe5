package store

import (
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func anyFunction(string) bool { return true }

func (f *fixture) listAll(q Query) []string {
	f.t.Helper()
	var ids []string
	for q.Limit = 4; ; {
		jobs, next, err := f.List(f.ctx, q, anyFunction)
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

	for q, want := range map[*Query][]string{
		{}: all, {Function: "fn"}: ours, {State: cancelled}: ended, {State: queued}: waiting, {State: running}: nil, {Function: "none"}: nil,
	} {
		if diff := cmp.Diff(want, f.listAll(*q)); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", q, diff)
		}
	}
	if _, _, err := f.List(f.ctx, Query{Cursor: "page two", Limit: 1}, anyFunction); !errors.Is(err, ErrBadCursor) {
		t.Errorf("a made-up cursor gives %v", err)
	}
}

func TestListFindsFewJobsAmongMany(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	other := newPool("other")
	var (
		batch      []Submission
		hers, late []string
	)
	for i := range 2*searchWindow + 100 {
		batch = append(batch, f.submission(func(s *Submission) {
			if i%1000 == 500 {
				s.Pool = other // whose few jobs are all found in the first round
			}
			if i%500 == 0 {
				s.Owner = "ci"
			}
			if i%1500 == 0 {
				s.Deadline = past
			}
		}))
		if sub := batch[i]; sub.Owner != "" {
			// Each is sent after those before it, whichever pool it has.
			for _, accepted := range append(f.Submit(f.ctx, batch[max(0, i-499):i]...), f.Submit(f.ctx, sub)...) {
				testkit.Check(t, accepted.Err)
			}
			if hers = slices.Insert(hers, 0, sub.ID); sub.Deadline == past {
				late = slices.Insert(late, 0, sub.ID)
			}
		}
	}
	f.recover()
	testkit.Must(f.Recover(f.ctx, other.ID))

	for q, want := range map[*Query][]string{
		{Owner: "ci"}: hers, {Reason: "DeadlineExceeded"}: late, {Owner: "ci", Reason: "DeadlineExceeded"}: late,
		{Owner: "nobody"}: nil, {Reason: "Timeout"}: nil,
	} {
		if diff := cmp.Diff(want, f.listAll(*q)); diff != "" {
			t.Errorf("%+v (-want +got):\n%s", q, diff)
		}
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
	for i := range 2*stepSize + 1 {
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
