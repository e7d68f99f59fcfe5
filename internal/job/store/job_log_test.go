package store

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/protocol/joblog"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func (f *fixture) appendLog(a *Attempt, offset int64, text, progress string) int64 {
	f.t.Helper()
	next, err := f.AppendLog(f.ctx, a, joblog.Part{Offset: offset, Data: []byte(text)}, progress)
	testkit.Check(f.t, err)
	return next
}

// wantLog takes each part as "ATTEMPT@OFFSET:TEXT".
func (f *fixture) wantLog(id string, offset int64, ended bool, want ...string) {
	f.t.Helper()
	log := testkit.Must(f.ReadLog(f.ctx, id, offset))
	var got []string
	for _, part := range log.Parts {
		got = append(got, fmt.Sprintf("%d@%d:%s", part.Attempt, part.Offset, part.Data))
	}
	if fmt.Sprint(got) != fmt.Sprint(want) || log.Ended != ended {
		f.t.Fatalf("the log is %.80q, and ended is %t; want %.80q and %t", got, log.Ended, want, ended)
	}
}

func (f *fixture) logEntries(id string) []string {
	return f.rdb.ZRange(f.ctx, f.poolKey(f.pool.ID, "log:"+taskOf(id)), 0, -1).Val()
}

func TestALogGoesOnAcrossAttemptsAndGoesWithItsJob(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		id := f.submit()
		f.addPods("a")
		first := f.take(f.Store)
		f.appendLog(first, 0, "one ", "::progress 1/2 début")
		if next := f.appendLog(first, 0, "one ", ""); next != 4 {
			f.t.Errorf("a repeat is told to go on at %d", next)
		}
		f.appendLog(first, 4, "two ", "")
		f.wantLog(id, 0, false, "1@0:one ", "1@4:two ")
		f.wantLog(id, 5, false, "1@5:wo ")
		if p := f.job(id).GetProgress(); p.GetDone() != 1 || p.GetTotal() != 2 || p.GetMessage() != "début" {
			f.t.Errorf("the progress is %v", p)
		}

		f.finish(first, Outcome{Verdict: Lost, Reason: "PodLost", Log: []byte("one two three")})
		f.wantLog(id, 0, false, "1@0:one two three")
		second := f.take(f.Store)
		if p := f.job(id).GetProgress(); p != nil {
			f.t.Errorf("the second attempt begins with the progress %v", p)
		}
		if _, err := f.AppendLog(f.ctx, first, joblog.Part{Offset: 13, Data: []byte("late")}, ""); !errors.Is(err, ErrNotFound) {
			f.t.Errorf("an attempt with no lease got %v", err)
		}
		f.appendLog(second, 0, "four\n", "")
		f.finish(second, Outcome{Verdict: Succeeded, Log: []byte("four\n::progress 100%")})
		f.wantLog(id, 8, true, "1@8:three", "2@13:four\n::progress 100%")
		if p := f.job(id).GetProgress(); p.GetDone() != 100 || p.GetTotal() != 100 {
			f.t.Errorf("the ended job's progress is %v", p)
		}

		testkit.Check(f.t, f.Delete(f.ctx, id))
		if len(f.logEntries(id)) > 0 || f.payloadBytes() != "0" {
			f.t.Errorf("the deleted job left %q and %s bytes", f.logEntries(id), f.payloadBytes())
		}
	})
}

func TestOnlyTheWorkerThatAdoptedACallAppendsToItsLog(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		id := f.submit()
		f.addAttachablePods("a")
		old := f.take(f.doomed)
		f.appendLog(old, 0, "one ", "")
		f.recover()
		adopted := f.take(f.Store)
		if _, err := f.AppendLog(f.ctx, old, joblog.Part{Offset: 4, Data: []byte("late")}, ""); !errors.Is(err, ErrNotFound) {
			f.t.Errorf("the old worker got %v", err)
		}
		f.appendLog(adopted, f.appendLog(adopted, 0, "one two ", ""), "two ", "")
		f.wantLog(id, 0, false, "1@0:one ", "1@4:two ")

		testkit.Must(f.Cancel(f.ctx, id, "no more"))
		f.finish(adopted, Outcome{Verdict: Returned, Began: true, Log: []byte("one two three")})
		f.wantLog(id, 0, true, "1@0:one two three")
		if got := f.payloadBytes(); got != "13" {
			f.t.Errorf("the ended job takes %s bytes, want those of its log", got)
		}
	})
}

func TestALiveLogIsSealedAndKeepsItsStartAndItsEnd(t *testing.T) {
	onBothLuas(t, func(f *fixture) {
		f.cfg.Keys = seal.Ephemeral()
		id := f.submit(func(sub *Submission) { sub.Key = testkit.Must(f.cfg.Keys.Current()) })
		f.addPods("a")
		a := f.take(f.Store)
		testkit.Check(f.t, f.Unseal(a))
		var offset int64
		for i := range 150 {
			offset = f.appendLog(a, offset, strings.Repeat("secret\n", 1+i*i%800), "::progress 1 secret")
		}

		stored := strings.Join(f.logEntries(id), "")
		if held := f.status().Bytes - recordBytes; len(stored) > 128<<10 || held < int64(len(stored)) || held > 129<<10 {
			f.t.Errorf("the log takes %d bytes, and the pool counts %d", len(stored), held)
		}
		if progress := f.rdb.HGet(f.ctx, f.recordKey(id), "progress").Val(); strings.Contains(stored, "secret") || progress == "1 0 c2VjcmV0" {
			f.t.Error("the log or the progress is not sealed")
		}
		parts, gaps := testkit.Must(f.ReadLog(f.ctx, id, 0)).Parts, 0
		for i := 1; i < len(parts); i++ {
			if parts[i].Offset != parts[i-1].End() {
				gaps++
			}
		}
		if string(parts[0].Data) != "secret\n" || parts[0].Offset != 0 || parts[len(parts)-1].End() != offset || gaps != 1 {
			f.t.Errorf("the log runs from %d to %d of %d, with %d gaps", parts[0].Offset, parts[len(parts)-1].End(), offset, gaps)
		}
		if got := f.job(id).GetProgress().GetMessage(); got != "secret" {
			f.t.Errorf("the progress says %q", got)
		}
	})
}

func TestAFunctionThatIsOutOfSpaceKeepsNoLogForARetry(t *testing.T) {
	f := newFixture(t)
	id := f.submit(func(sub *Submission) { sub.Retention.MaxBytes = 2 * recordBytes })
	f.addPods("a")
	f.finish(f.take(f.Store), Outcome{Verdict: Lost, Reason: "PodLost", Log: make([]byte, 2000)})
	f.finish(f.take(f.Store), Outcome{Verdict: Succeeded, Log: []byte("second")})
	f.wantLog(id, 0, true, "2@2000:second")
}
