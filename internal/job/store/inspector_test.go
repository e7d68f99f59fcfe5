package store

import (
	"errors"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// shown returns what asynq's Inspector says of a job, and checks that its list of that state has it.
func (f *fixture) shown(id string) *asynq.TaskInfo {
	f.t.Helper()
	inspector, queue := asynq.NewInspectorFromRedisClient(f.rdb), f.Queue(f.pool.ID)
	info := testkit.Must(inspector.GetTaskInfo(queue, taskOf(id)))
	list := map[asynq.TaskState]func(string, ...asynq.ListOption) ([]*asynq.TaskInfo, error){
		asynq.TaskStatePending: inspector.ListPendingTasks, asynq.TaskStateScheduled: inspector.ListScheduledTasks, asynq.TaskStateActive: inspector.ListActiveTasks,
		asynq.TaskStateCompleted: inspector.ListCompletedTasks, asynq.TaskStateArchived: inspector.ListArchivedTasks,
	}[info.State]
	for _, listed := range testkit.Must(list(queue)) {
		if listed.ID == taskOf(id) && listed.Queue == queue && listed.Type == "job" {
			return listed
		}
	}
	f.t.Fatalf("job %s is %s, and not in that list", id, info.State)
	return nil
}

func TestAsynqsInspectorShowsJobsAsTheyAre(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		t := f.t
		f.addAttachablePods("a", "b")
		near := func(got time.Time, want *timestamppb.Timestamp) bool {
			return got.Sub(want.AsTime()).Abs() <= time.Second
		}
		f.submit()
		f.submit()
		good, bad := f.work(Outcome{Verdict: Succeeded}), f.work(Outcome{Verdict: Failed, Reason: "Broken"})
		runs, orphaned := f.submit(), f.submit()
		f.take(f.Store)
		f.take(f.doomed)
		f.recover()
		waits, delayed := f.submit(), f.submit(func(s *Submission) { s.Delay = later })

		for name, right := range map[string]bool{
			"pending":   f.shown(waits).State == asynq.TaskStatePending,
			"scheduled": f.shown(delayed).State == asynq.TaskStateScheduled && near(f.shown(delayed).NextProcessAt, f.job(delayed).GetNotBefore()),
			"active":    f.shown(runs).State == asynq.TaskStateActive && !f.shown(runs).IsOrphaned,
			"orphaned":  f.shown(orphaned).State == asynq.TaskStateActive && f.shown(orphaned).IsOrphaned,
			"completed": f.shown(good).State == asynq.TaskStateCompleted && near(f.shown(good).CompletedAt, f.job(good).GetFinishedAt()),
			"archived":  f.shown(bad).LastErr == "Broken" && near(f.shown(bad).LastFailedAt, f.job(bad).GetFinishedAt()),
		} {
			if !right {
				t.Errorf("the %s task is shown wrongly", name)
			}
		}
	})
}

func TestAsynqsInspectorShowsOtherLanesAsGroups(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		inspector, queue := asynq.NewInspectorFromRedisClient(f.rdb), f.Queue(f.pool.ID)
		f.addPods("a")
		first, grouped, deleted, moved := f.submit(), f.submit(withKey("k")), f.submit(withKey("k")), f.submit(withKey("k"))
		tasks := testkit.Must(inspector.ListAggregatingTasks(queue, "normal:k"))
		if info := testkit.Must(inspector.GetQueueInfo(queue)); info.Pending != 1 || info.Aggregating != 3 || info.Groups != 1 || tasks[0].ID != taskOf(grouped) {
			f.t.Fatalf("got %+v", info)
		}

		testkit.Check(f.t, errors.Join(inspector.DeleteTask(queue, taskOf(deleted)), inspector.RunTask(queue, taskOf(moved))))
		f.recover()
		f.workOff(4)
		for _, id := range []string{first, grouped, moved} {
			f.want(id, succeeded, "")
		}
		if s := f.status(); s.Queued != 0 {
			f.t.Errorf("%d jobs are left", s.Queued)
		}
	})
}

func TestAsynqsToolsCannotBreakAPool(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	inspector, queue := asynq.NewInspectorFromRedisClient(f.rdb), f.Queue(f.pool.ID)
	f.addPods("a")
	f.submit()
	ended := f.work(Outcome{Verdict: Failed, Reason: "Broken"})
	archived, deleted := f.submit(), f.submit(func(s *Submission) { s.Deadline = past })
	hurried := f.submit(func(s *Submission) { s.Delay = later })
	testkit.Check(t, errors.Join(inspector.RunTask(queue, taskOf(ended)), inspector.ArchiveTask(queue, taskOf(archived)),
		inspector.DeleteTask(queue, taskOf(deleted)), inspector.RunTask(queue, taskOf(hurried))))

	if got := f.work(Outcome{Verdict: Succeeded}); got != hurried {
		t.Errorf("job %s ran, want the one that was told to", got)
	}
	f.collect()
	f.want(archived, cancelled, fnfleetv1.ReasonCancelled)
	f.want(ended, failed, "Broken")
	f.pause()
	if info := testkit.Must(inspector.GetQueueInfo(queue)); !info.Paused || info.Size != 3 || info.Archived != 2 {
		t.Errorf("got %+v", info)
	}
	testkit.Check(t, f.Resume(f.ctx, "fn"))

	testkit.Must(inspector.DeleteAllArchivedTasks(queue))
	testkit.Must(inspector.DeleteAllCompletedTasks(queue))
	testkit.Must(f.Evict(f.ctx, f.pool.ID, "a"))
	testkit.Check(t, f.Remove(f.ctx, f.pool.ID, "a"))
	if f.deactivate(); len(f.lastingKeys()) > 0 {
		t.Errorf("keys are left: %v", f.lastingKeys())
	}
}
