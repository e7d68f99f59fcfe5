package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

func ExampleClient_Run() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()

	result, err := fleet.Run(context.Background(), "shout", []byte("hello"), client.WithTimeout(time.Minute))
	if err != nil {
		panic(err)
	}
	fmt.Println(string(result.Output))
	// Output: HELLO
}

// An input and an output of any size pass in parts. With a file for each, neither is ever held whole.
func ExampleClient_RunStream() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()

	output, err := fleet.RunStream(context.Background(), "shout", strings.NewReader(strings.Repeat("hello\n", 500_000)))
	if err != nil {
		panic(err)
	}
	defer func() { _ = output.Close() }()
	fmt.Println(io.Copy(io.Discard, output))
	// Output: 3000000 <nil>
}

// A job that ran and failed is a JobError. A request that the fleet refused has a gRPC status.
func ExampleJobError() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	_, err = fleet.Run(ctx, "lint", []byte("name: shop"))
	if failed, ok := errors.AsType[*client.JobError](err); ok {
		fmt.Println(failed.Job.GetError().GetReason(), "with code", failed.Job.GetExitCode())
		fmt.Print(string(failed.Job.GetLog()))
	}

	_, err = fleet.Run(ctx, "no-such-function", nil)
	fmt.Println(status.Code(err))
	// Output:
	// FunctionFailed with code 3
	// line 1: no owner
	// NotFound
}

func ExampleClient_Submit() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	job, err := fleet.Submit(ctx, "shout", []byte("later"), client.WithDeadline(time.Hour))
	if err != nil {
		panic(err)
	}

	// The id is all that a client needs, in this process or another.
	result, err := fleet.Wait(ctx, job.GetId())
	if err != nil {
		panic(err)
	}
	fmt.Println(result.Job.GetState().Word(), string(result.Output))
	// Output: succeeded LATER
}

func ExampleWithIdempotencyKey() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	key := client.WithIdempotencyKey("order-1042")
	first, err := fleet.Submit(ctx, "shout", []byte("two apples"), key)
	if err != nil {
		panic(err)
	}
	again, err := fleet.Submit(ctx, "shout", []byte("two apples"), key)
	if err != nil {
		panic(err)
	}
	fmt.Println("same job:", again.GetId() == first.GetId())

	_, err = fleet.Submit(ctx, "shout", []byte("three pears"), key)
	fmt.Println("another request:", status.Code(err))
	// Output:
	// same job: true
	// another request: AlreadyExists
}

func ExampleClient_Cancel() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	job, err := fleet.Submit(ctx, "shout", []byte("never mind"), client.WithDelay(time.Hour))
	if err != nil {
		panic(err)
	}
	fmt.Println(job.GetState().Word())

	job, err = fleet.Cancel(ctx, job.GetId())
	if err != nil {
		panic(err)
	}
	fmt.Println(job.GetState().Word())
	// Output:
	// queued
	// cancelled
}

// This cancels every job of one function that has not started.
func ExampleClient_Jobs() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	for _, month := range []string{"January", "February"} {
		if _, err := fleet.Submit(ctx, "report", []byte(month), client.WithDelay(time.Hour)); err != nil {
			panic(err)
		}
	}

	for job, err := range fleet.Jobs(ctx, client.Filter{Function: "report", State: fnfleetv1.JobState_JOB_STATE_QUEUED}) {
		if err != nil {
			panic(err)
		}
		job, err = fleet.Cancel(ctx, job.GetId())
		if err != nil {
			panic(err)
		}
		fmt.Println(job.GetFunction(), job.GetState().Word())
	}
	// Output:
	// report cancelled
	// report cancelled
}

// Each job of a batch is accepted or refused by itself.
func ExampleClient_API_batch() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	batch, err := fleet.API().BatchSubmit(ctx, &fnfleetv1.BatchSubmitRequest{Specs: []*fnfleetv1.JobSpec{
		client.Spec("shout", []byte("one")),
		client.Spec("no-such-function", []byte("two")),
		client.Spec("shout", []byte("three")),
	}})
	if err != nil {
		panic(err)
	}
	for _, item := range batch.GetItems() {
		if refusal := item.GetRefusal(); refusal != nil {
			fmt.Println("refused:", codes.Code(refusal.GetCode()))
			continue
		}
		result, err := fleet.Wait(ctx, item.GetJob().GetId())
		if err != nil {
			panic(err)
		}
		fmt.Println(string(result.Output))
	}
	// Output:
	// ONE
	// refused: NotFound
	// THREE
}

func ExampleClient_API_watch() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	changes, err := fleet.API().Watch(ctx, &fnfleetv1.WatchRequest{Function: "whisper"})
	if err != nil {
		panic(err)
	}
	// Once the headers are here, the watch has begun.
	if _, err := changes.Header(); err != nil {
		panic(err)
	}
	if _, err := fleet.Submit(ctx, "whisper", []byte("HELLO")); err != nil {
		panic(err)
	}

	for {
		change, err := changes.Recv()
		if err != nil {
			panic(err)
		}
		if job := change.GetJob(); job.GetState().Ended() {
			fmt.Println(job.GetFunction(), job.GetState().Word())
			break
		}
	}
	// Output: whisper succeeded
}

func ExampleClient_FollowLog() {
	fleet, err := client.New(address)
	if err != nil {
		panic(err)
	}
	defer func() { _ = fleet.Close() }()
	ctx := context.Background()

	job, err := fleet.Submit(ctx, "resize", nil)
	if err != nil {
		panic(err)
	}
	for part, err := range fleet.FollowLog(ctx, job.GetId()) {
		if err != nil {
			panic(err)
		}
		fmt.Printf("%s", part.Data)
	}
	if job, err = fleet.Get(ctx, job.GetId()); err != nil {
		panic(err)
	}
	fmt.Println(job.GetState().Word(), job.GetProgress().GetDone(), "of", job.GetProgress().GetTotal())
	// Output:
	// opening the album
	// ::progress 12/12 resized
	// succeeded 12 of 12
}
