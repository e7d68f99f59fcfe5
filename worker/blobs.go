package worker

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// A large input or output passes between the blob store and the pod by way of the worker, so that the pod needs no
// credentials. The call is the same as any other, and each stream is a request beside it. A small output needs none.

const (
	// maxUploads bounds the outputs that a worker streams at once, each of which may hold a part for S3. Others wait in their pods.
	maxUploads = 24
	// inputPart is the most input in one message to an agent.
	inputPart = 64 << 10
	// A job that waits for the store is tried again after blobPause. If its function has run in vain, it waits
	// rerunFactor times as long as that took, up to maxBlobPause.
	blobPause, rerunFactor, maxBlobPause = 2 * time.Second, 4, 5 * time.Minute
)

var errOutputLost = status.Error(codes.DataLoss, "this worker does not have all of the call's output")

// transfer is the streams of one call: it reads the input's blob, and writes the output's.
type transfer struct {
	runner  *runner
	attempt *store.Attempt
	// ctx is the attempt's, and so keeps the output's blob until the outcome is stored.
	ctx context.Context
	// streamOver is the size above which the output is streamed, or 0.
	streamOver int64

	// reading guards input, which a process inside the worker may still be fed from when its call has ended.
	reading sync.Mutex
	input   *blob.Reader

	output     *blob.Writer
	written    int64
	hasUpload  bool
	hasFetched bool

	mu sync.Mutex
	// fault is the store's first.
	fault error
}

type transferKey struct{}

func transferOf(ctx context.Context) *transfer {
	t, _ := ctx.Value(transferKey{}).(*transfer)
	return t
}

// callWithBlobs is [runner.call] for a job whose input is a blob, or whose output may become one.
func (r *runner) callWithBlobs(ctx context.Context, a *store.Attempt) store.Outcome {
	t, blobs := &transfer{runner: r, attempt: a, ctx: ctx}, r.Store.Blobs()
	defer t.close()
	if over := heldOutput(a); a.Streaming.Max > over && a.Streaming.Store == blobs.Tag() && (a.Pod.Attachable || a.Pod.Address == "") {
		t.streamOver = over
	}
	calling, endStreams := context.WithCancel(ctx)
	defer endStreams()
	if !a.Adopted {
		if outcome, ready := t.prepare(calling); !ready {
			return outcome
		}
	}

	began := time.Now()
	resp, err := r.callProgram(agent.WithStreams(context.WithValue(calling, transferKey{}, t), t), a)
	tooLarge := resp.GetEnding() == agentpb.Ending_ENDING_OUTPUT_TOO_LARGE
	var output *blob.Ref
	switch streamed := resp.GetStreamedOutput(); {
	case tooLarge && streamed > 0:
		a.MaxOutput = a.Streaming.Max
	case tooLarge && a.Streaming.Max > a.MaxOutput && a.Streaming.Store != blobs.Tag():
		t.fail(blobs.Mismatch("a blob store for its output"))
	case tooLarge && a.Streaming.Max > a.MaxOutput && a.MaxAttempts > 1:
		return oldAgent(a, true)
	case err == nil && streamed != t.written:
		err = errOutputLost
	case streamed > 0:
		output, err = t.output.Commit()
		t.fail(err)
	}
	// A function that has ended without the rest of its input is not affected by a fault there.
	if fault := t.firstFault(); fault != nil && ctx.Err() == nil && (err != nil || tooLarge) {
		return r.blobFailed(a, fault, time.Since(began), agent.Details(err).GetLog())
	}
	outcome := r.outcomeOf(ctx, a, resp, err)
	outcome.OutputBlob = output
	return outcome
}

// heldOutput returns the largest output that a job has in Redis. The cache holds no blob, so its functions keep all that they can there.
func heldOutput(a *store.Attempt) int64 {
	if a.IsCacheable() {
		return a.MaxOutput
	}
	return min(blob.Threshold, a.MaxOutput)
}

// prepare sees that a call can have its streams, and starts that of its input. If it cannot, the function does not run.
func (t *transfer) prepare(ctx context.Context) (_ store.Outcome, ready bool) {
	r, a, blobs := t.runner, t.attempt, t.runner.Store.Blobs()
	var err error
	if a.InputBlob != nil {
		if t.input, err = blobs.Reader(ctx, a.InputBlob); err == nil {
			_, err = t.input.Read(nil)
		}
	}
	switch {
	case err != nil || !a.NeedsBlobs:
	case a.Streaming.Store != blobs.Tag():
		err = blobs.Mismatch("a blob store for its output")
	case blobs != nil:
		err = blobs.WriteFault()
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return store.Outcome{Verdict: store.Returned}, false
	case err != nil:
		return r.blobFailed(a, err, 0, nil), false
	case a.InputBlob == nil || a.Pod.Address == "":
		return store.Outcome{}, true
	}

	// An agent that cannot stream would run the function on an empty input.
	switch err := t.withAgent(func(client agentpb.AgentClient) error { return copyOutput(ctx, client, "", io.Discard) }); {
	case status.Code(err) == codes.Unimplemented || !a.Pod.Attachable:
		return oldAgent(a, false), false
	case ctx.Err() != nil:
		return store.Outcome{Verdict: store.Returned}, false
	case status.Code(err) != codes.NotFound:
		return r.podUnreachable(a, err), false
	}
	r.running.Go(func() { t.stream(ctx, t.sendInput) })
	return store.Outcome{}, true
}

// oldAgent hands back a job whose pod cannot stream, and has the pod replaced.
func oldAgent(a *store.Attempt, began bool) store.Outcome {
	return store.Outcome{
		Verdict: store.Returned, Evict: true, Began: began, WaitsForBlobs: true, Pause: blobPause, Reason: fnfleetv1.ReasonPodLost,
		Message: "pod " + a.Pod.Name + " has the agent of an earlier release, which cannot stream, and is being replaced; if this goes on, upgrade --agent-image or --agent",
	}
}

// blobFailed is the outcome of a call that the store has failed. ran is 0 if the function was not called.
func (r *runner) blobFailed(a *store.Attempt, fault error, ran time.Duration, log []byte) store.Outcome {
	reason := cmp.Or(problem.ReasonOf(fault).Public(), fnfleetv1.ReasonBlobStoreUnavailable) // Redis has the store's ledger
	o := store.Outcome{Verdict: store.Failed, Reason: reason, Message: truncate(fault.Error()), Log: log}
	if reason == fnfleetv1.ReasonBlobDamaged {
		o.Message = truncate("the job's input cannot be read: " + fault.Error())
		return o
	}
	if ran > 0 && a.MaxAttempts == 1 { // its function must not run twice
		return o
	}
	r.logOf(a).Debug("a job waits for the blob store", "error", fault)
	o.Verdict, o.WaitsForBlobs, o.Began, o.Pause = store.Returned, true, ran > 0, min(max(blobPause, rerunFactor*ran), maxBlobPause)
	return o
}

func (t *transfer) fail(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fault = cmp.Or(t.fault, err)
}

func (t *transfer) firstFault() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.fault
}

// Read reads the input.
func (t *transfer) Read(p []byte) (int, error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	if t.input == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := t.input.Read(p)
	if !errors.Is(err, io.EOF) {
		t.fail(err)
	}
	return n, err
}

// Write adds to the output. The first begins its blob.
func (t *transfer) Write(p []byte) (n int, err error) {
	if t.output == nil {
		err = t.createOutput()
	}
	if err == nil {
		n, err = t.output.Write(p)
	}
	t.written += int64(n)
	t.fail(err)
	return n, err
}

func (t *transfer) createOutput() (err error) {
	if blobs := t.runner.Store.Blobs(); blobs == nil || blobs.Tag() != t.attempt.Streaming.Store { // another worker began the call
		return blobs.Mismatch("a blob store for its output")
	}
	select {
	case t.runner.uploads <- struct{}{}:
		t.hasUpload = true
	case <-t.ctx.Done():
		return t.ctx.Err()
	}
	t.output, err = t.runner.Store.CreateBlob(t.ctx)
	return err
}

func (t *transfer) close() {
	if t.output != nil {
		t.output.Close()
	}
	if t.hasUpload {
		<-t.runner.uploads
	}
	t.reading.Lock()
	defer t.reading.Unlock()
	if t.input != nil {
		_ = t.input.Close()
		t.input = nil
	}
}

// withAgent connects to the call's agent for as long as use takes.
func (t *transfer) withAgent(use func(agentpb.AgentClient) error) error {
	conn, err := agent.DialForStream(t.attempt.Pod.Address, t.attempt.Pod.Secret)
	if err != nil {
		return errors.Join(errUnreached, err)
	}
	defer func() { _ = conn.Close() }()
	return use(agentpb.NewAgentClient(conn))
}

// stream runs one of the call's streams. If that fails the call is stopped, as the agent may never have heard of the stream,
// and would wait for it without end.
func (t *transfer) stream(ctx context.Context, run func(context.Context, agentpb.AgentClient) error) {
	err := t.withAgent(func(client agentpb.AgentClient) error { return run(ctx, client) })
	if err == nil || ctx.Err() != nil || status.Code(err) == codes.DataLoss {
		return
	}
	if conn, release, err := t.runner.conns.get(t.attempt.Pod, agent.Dial); err == nil {
		defer release()
		ctx, cancel := context.WithTimeout(ctx, stopGrace)
		defer cancel()
		_ = askToStop(ctx, agentpb.NewAgentClient(conn), agentCallID(t.attempt)) // if the pod is gone, so is the call
	}
}

// sendInput closes its stream only behind the input's last byte. After a fault, the stream breaks with its connection.
func (t *transfer) sendInput(ctx context.Context, client agentpb.AgentClient) error {
	stream, err := client.WriteInput(ctx)
	if err != nil {
		return err
	}
	for part, id := make([]byte, inputPart), agentCallID(t.attempt); ; id = "" {
		n, err := t.Read(part)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err == nil {
			err = stream.Send(&agentpb.WriteInputRequest{Id: id, Data: part[:n]})
		}
		if errors.Is(err, io.EOF) { // of the input, or of a stream that the agent has ended
			_, err = stream.CloseAndRecv()
			return err
		} else if err != nil {
			return err
		}
	}
}

// receiveOutput copies the output to its blob, once the agent has said that it streams.
func (t *transfer) receiveOutput() {
	if t.hasFetched { // this worker has attached again
		return
	}
	t.hasFetched = true
	t.stream(t.ctx, func(ctx context.Context, client agentpb.AgentClient) error {
		return copyOutput(ctx, client, agentCallID(t.attempt), t)
	})
}

func copyOutput(ctx context.Context, client agentpb.AgentClient, id string, to io.Writer) error {
	stream, err := client.ReadOutput(ctx, &agentpb.ReadOutputRequest{Id: id})
	for err == nil {
		var part *agentpb.ReadOutputResponse
		if part, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			_, err = to.Write(part.GetData())
		}
	}
	return err
}
