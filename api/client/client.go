// Package client calls a fleet over gRPC. It wraps the calls about jobs, and leaves the rest of the service to [Client.API].
//
// Errors from the fleet carry a gRPC status: test them with status.Code. A job that ran and did not
// succeed is a [*JobError] from [Client.Run] and [Client.Wait]. For a job that succeeded and whose output has expired,
// they return an error for which [fnfleetv1.OutputExpired] holds.
package client

import (
	"context"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/devtoken"
)

const (
	waitRound  = 30 * time.Second
	retryPause = 250 * time.Millisecond
)

// Client is a connection to a dispatcher. It is safe for concurrent use.
type Client struct {
	conn *grpc.ClientConn
	api  fnfleetv1.JobsClient
}

// New returns a client of the dispatcher at addr, such as "127.0.0.1:9445". It connects on first
// use, in plaintext unless opts hold other transport credentials. If this user started that fleet with "fnfleet dev",
// the client finds and sends the token that is needed to define functions there.
func New(addr string, opts ...grpc.DialOption) (*Client, error) {
	if strings.HasPrefix(addr, "http://") || strings.HasPrefix(addr, "https://") {
		return nil, fmt.Errorf("fleet address %q is a URL; write the dispatcher's gRPC address as HOST:PORT", addr)
	}
	conn, err := grpc.NewClient(addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// The fleet's payload limit is the only one.
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithChainUnaryInterceptor(devtoken.Interceptor),
	}, opts...)...)
	if err != nil {
		return nil, fmt.Errorf("fleet address %q: %w", addr, err)
	}
	return &Client{conn: conn, api: fnfleetv1.NewJobsClient(conn)}, nil
}

// Close releases the connection.
func (c *Client) Close() error { return c.conn.Close() }

// API returns the whole gRPC service, on this client's connection.
func (c *Client) API() fnfleetv1.JobsClient { return c.api }

// Result is a job that has ended, and what its function printed.
type Result struct {
	Job    *fnfleetv1.Job
	Output []byte
}

// JobError is a job that failed or was cancelled.
type JobError struct{ Result }

func (e *JobError) Error() string {
	return fmt.Sprintf("job %s %s: %s", e.Job.GetId(), e.Job.GetState().Word(), e.Job.GetError().GetMessage())
}

func ended(job *fnfleetv1.Job, output []byte) (*Result, error) {
	result := Result{Job: job, Output: output}
	if job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return nil, &JobError{result}
	}
	return &result, nil
}

// Run evaluates a function and waits for it. When ctx ends first the job is cancelled, unless it has
// an idempotency key.
func (c *Client) Run(ctx context.Context, function string, input []byte, opts ...JobOption) (*Result, error) {
	resp, err := c.api.Run(ctx, &fnfleetv1.RunRequest{Spec: Spec(function, input, opts...)})
	if err != nil {
		return nil, err
	}
	return ended(resp.GetJob(), resp.GetOutput())
}

// Submit has the fleet accept a job, and does not wait for it.
func (c *Client) Submit(ctx context.Context, function string, input []byte, opts ...JobOption) (*fnfleetv1.Job, error) {
	resp, err := c.api.Submit(ctx, &fnfleetv1.SubmitRequest{Spec: Spec(function, input, opts...)})
	return resp.GetJob(), err
}

// Get returns a job as it is now.
func (c *Client) Get(ctx context.Context, id string) (*fnfleetv1.Job, error) {
	resp, err := c.api.Get(ctx, &fnfleetv1.GetRequest{Id: id})
	return resp.GetJob(), err
}

// Wait waits for a job to end, however long that takes. While the fleet is out of reach, as during a restart,
// it tries again for up to half a minute. When it gives up or ctx ends, the job goes on. An output that is too large for one
// message needs [Client.OpenOutput].
func (c *Client) Wait(ctx context.Context, id string) (*Result, error) {
	resp, err := c.wait(ctx, id, true)
	if err != nil {
		return nil, err
	}
	return ended(resp.GetJob(), resp.GetOutput())
}

func (c *Client) wait(ctx context.Context, id string, withOutput bool) (*fnfleetv1.WaitResponse, error) {
	for failures := 0; ; {
		resp, err := c.api.Wait(ctx, &fnfleetv1.WaitRequest{Id: id, IncludeOutput: withOutput, Timeout: durationpb.New(waitRound)})
		switch {
		case resp.GetJob().GetState().Ended():
			return resp, nil
		case err == nil:
			failures = 0
		case status.Code(err) != codes.Unavailable || failures == int(waitRound/retryPause):
			return nil, err
		default:
			failures++
			select {
			case <-time.After(retryPause):
			case <-ctx.Done():
			}
		}
	}
}

// Cancel ends a job. One that has already ended is returned as it was.
func (c *Client) Cancel(ctx context.Context, id string) (*fnfleetv1.Job, error) {
	resp, err := c.api.Cancel(ctx, &fnfleetv1.CancelRequest{Id: id})
	return resp.GetJob(), err
}

// Delete removes a job that has ended, and frees the space of its input, output and log.
func (c *Client) Delete(ctx context.Context, id string) error {
	_, err := c.api.Delete(ctx, &fnfleetv1.DeleteRequest{Id: id})
	return err
}

// Retry submits a failed job's input again, and returns the new job. A repeat returns the same one.
func (c *Client) Retry(ctx context.Context, id string) (*fnfleetv1.Job, error) {
	resp, err := c.api.Retry(ctx, &fnfleetv1.RetryRequest{Id: id})
	return resp.GetJob(), err
}

// RetryWithInput is [Client.Retry] with a corrected input, or for an HTTP function a corrected body. If the job has been
// retried with another, the error is AlreadyExists.
func (c *Client) RetryWithInput(ctx context.Context, id string, input []byte) (*fnfleetv1.Job, error) {
	if input == nil {
		input = []byte{} // nil would ask for the kept input
	}
	resp, err := c.api.Retry(ctx, &fnfleetv1.RetryRequest{Id: id, Input: input})
	return resp.GetJob(), err
}

// Input returns the input of a job that is unfinished or retryable, or for an HTTP function the request's body.
func (c *Client) Input(ctx context.Context, id string) ([]byte, error) {
	resp, err := c.api.ReadInput(ctx, &fnfleetv1.ReadInputRequest{Id: id})
	return resp.GetInput(), err
}

// Filter selects jobs. The zero value selects all.
type Filter struct {
	Function string
	State    fnfleetv1.JobState
	// Reason is that of a job's end, such as [fnfleetv1.ReasonTimeout].
	Reason string
	// Key is that of [WithKey], or for a job without one its owner. A job must have all of Labels.
	Key    string
	Labels map[string]string
	// Since and Until bound the time of submission. Until itself is left out.
	Since, Until time.Time
}

// Jobs yields jobs, newest first, fetching pages as they are needed. An error ends the sequence.
func (c *Client) Jobs(ctx context.Context, filter Filter) iter.Seq2[*fnfleetv1.Job, error] {
	return func(yield func(*fnfleetv1.Job, error) bool) {
		req := &fnfleetv1.ListRequest{
			Function: filter.Function, State: filter.State, Reason: filter.Reason, Key: filter.Key, Labels: filter.Labels,
			Since: timestampOf(filter.Since), Until: timestampOf(filter.Until),
		}
		for {
			page, err := c.api.List(ctx, req)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, job := range page.GetJobs() {
				if !yield(job, nil) {
					return
				}
			}
			if req.PageToken = page.GetNextPageToken(); req.PageToken == "" {
				return
			}
		}
	}
}
