package client_test

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func connect(t *testing.T) *client.Client {
	t.Helper()
	c := testkit.Must(client.New(address))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestOutputMayExceedGRPCsUsualLimit(t *testing.T) {
	const size = 5 << 20
	result, err := connect(t).Run(t.Context(), "shout", bytes.Repeat([]byte("a"), size))
	testkit.Check(t, err)
	if !bytes.Equal(result.Output, bytes.Repeat([]byte("A"), size)) {
		t.Errorf("got %d bytes, want %d in upper case", len(result.Output), size)
	}
}

func TestWaitReportsACancelledJob(t *testing.T) {
	c := connect(t)
	id := testkit.Must(c.Submit(t.Context(), "shout", nil, client.WithDelay(time.Hour))).GetId()
	testkit.Must(c.Cancel(t.Context(), id))

	_, err := c.Wait(t.Context(), id)
	if _, ok := errors.AsType[*client.JobError](err); !ok || !strings.Contains(err.Error(), id+" cancelled") {
		t.Errorf("got error %v, want a JobError that names the job and its state", err)
	}
	if got := testkit.Must(c.Get(t.Context(), id)); got.GetError().GetReason() != fnfleetv1.ReasonCancelled {
		t.Errorf("got %v, want a cancelled job", got)
	}
}

func TestJobsFollowsPages(t *testing.T) {
	c := connect(t)
	batch := new(fnfleetv1.BatchSubmitRequest)
	for range 101 { // one more than a page
		batch.Specs = append(batch.Specs, client.Spec("archive", nil, client.WithDelay(time.Hour)))
	}
	var want, got []string
	for _, item := range testkit.Must(c.API().BatchSubmit(t.Context(), batch)).GetItems() {
		want = append(want, item.GetJob().GetId())
	}

	for job, err := range c.Jobs(t.Context(), client.Filter{Function: "archive", State: fnfleetv1.JobState_JOB_STATE_QUEUED}) {
		testkit.Check(t, err)
		got = append(got, job.GetId())
		testkit.Must(c.Cancel(t.Context(), job.GetId()))
	}
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); diff != "" {
		t.Errorf("jobs (-want +got):\n%s", diff)
	}
}

func TestJobsEndsWithItsError(t *testing.T) {
	c := connect(t)
	testkit.Check(t, c.Close())
	var got []codes.Code
	for _, err := range c.Jobs(t.Context(), client.Filter{}) {
		got = append(got, status.Code(err))
	}
	if diff := cmp.Diff([]codes.Code{codes.Canceled}, got); diff != "" {
		t.Errorf("errors (-want +got):\n%s", diff)
	}
}
