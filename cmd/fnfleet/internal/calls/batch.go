package calls

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

const (
	// A request of a batch has at most so many jobs and, unless it is one job, bytes. Every fleet takes that much.
	chunkJobs, chunkBytes = 100, 512 << 10
	// batchPatience is how long a batch goes on trying while the fleet, being full or away, accepts none of its jobs.
	batchPatience = time.Minute
	batchPause    = 250 * time.Millisecond
)

// batch is a job for each of many files. It keeps no state of its own to resume from: each file's job has an idempotency
// key that is made of all that describes it, so the fleet knows a repeat, however the last run ended.
type batch struct {
	flags     jobFlags
	wait      bool
	outputDir string

	files []*file
	// accepted is when the fleet last took a job. It is zero until it has answered.
	accepted time.Time
	noted    bool
}

// file is an input of a batch, and what has come of it.
type file struct {
	path, absolute string
	// output is where that goes, and written says that it has.
	output  string
	written bool
	spec    *fnfleetv1.JobSpec
	job     *fnfleetv1.Job
	repeat  bool
	// fault is this file's own, and stops no other.
	fault error
}

func (b *batch) run(c *cli.Context, r *remote, request jobRequest) (err error) {
	if b.files, err = planFiles(request.paths, b.outputDir); err != nil {
		return cmdline.Usage(err)
	}
	err = r.call(func(fleet *client.Client) error {
		if err := b.submitAll(c, fleet, request); err != nil || !b.wait {
			return err
		}
		defer explainWait(c, r.server, fleet, request.function)()
		return b.awaitAll(c, fleet)
	})
	return b.report(c, r, err)
}

func (b *batch) submitAll(c *cli.Context, fleet *client.Client, request jobRequest) error {
	bar := newBar(c, "submitting", len(b.files))
	defer func() { _ = bar.Clear() }()
	var (
		chunk []*file
		size  int
	)
	flush := func() error {
		err := b.send(c, fleet, chunk)
		_ = bar.Add(len(chunk))
		chunk, size = nil, 0
		return err
	}
	for _, f := range b.files {
		if f.spec, _, f.fault = b.flags.spec(c, request, f.path); f.fault != nil {
			continue
		}
		if f.path != "-" {
			f.spec.IdempotencyKey = keyOf(f)
		}
		if len(chunk) == chunkJobs || size+len(f.spec.GetInput()) > chunkBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		chunk, size = append(chunk, f), size+len(f.spec.GetInput())
	}
	return flush()
}

// keyOf is a format: if it changed, a batch that an earlier release began would run again.
func keyOf(f *file) string {
	hash, s := sha256.New(), f.spec
	_, _ = fmt.Fprintf(hash, "%q %q %d %d %d ", s.GetIdempotencyKey(), f.absolute, s.GetTimeout().AsDuration(), s.GetDeadline().AsDuration(), s.GetDelay().AsDuration())
	if s.GetContentType() != "" {
		_, _ = fmt.Fprintf(hash, "%q ", s.GetContentType())
	}
	_, _ = hash.Write(s.GetInput())
	return fmt.Sprintf("batch-%x", hash.Sum(nil))
}

// send has the fleet accept or refuse each file. It fails with what would be the same for all that follow.
func (b *batch) send(c *cli.Context, fleet *client.Client, files []*file) error {
	for began := time.Now(); len(files) > 0; {
		resp, err := fleet.API().BatchSubmit(c.Context, &fnfleetv1.BatchSubmitRequest{Specs: view.All(files, func(f *file) *fnfleetv1.JobSpec { return f.spec })})
		if fnfleetv1.InputTooLarge(err) && len(files) == 1 {
			files[0].spec, files[0].fault = nil, explainStatus("", err)
			return nil
		} else if err == nil {
			files, err = b.sort(files, resp.GetItems())
		}
		switch code := status.Code(err); {
		case err == nil:
			return nil
		case code != codes.ResourceExhausted && code != codes.Unavailable:
			return err
		// A dispatcher that has never answered is more likely the wrong one, and a job from standard input has no key.
		case code == codes.Unavailable && (b.accepted.IsZero() || files[0].spec.GetIdempotencyKey() == ""):
			return err
		case time.Since(began) > batchPatience && time.Since(b.accepted) > batchPatience:
			return err
		case !b.noted:
			b.noted = true
			cmdline.Notef(c, "Waiting for the fleet: %s", status.Convert(err).Message())
		}
		sleep.For(c.Context, batchPause)
	}
	return nil
}

// sort notes the fleet's answers. It returns the files that were refused through no fault of theirs, and why.
func (b *batch) sort(files []*file, answers []*fnfleetv1.BatchSubmitResponse_Item) (left []*file, cause error) {
	for i, answer := range answers {
		f, refusal := files[i], answer.GetRefusal()
		switch code := codes.Code(refusal.GetCode()); {
		case refusal == nil:
			f.spec, f.job, f.repeat, b.accepted = nil, answer.GetJob(), answer.GetRepeat(), time.Now()
		case code == codes.InvalidArgument, refusal.GetReason() == fnfleetv1.ReasonInputTooLarge:
			f.spec, f.fault = nil, cmdline.Usagef("%s", refusal.GetMessage())
		default:
			detailed, _ := status.New(code, refusal.GetMessage()).WithDetails(&fnfleetv1.Error{Reason: cmp.Or(refusal.GetReason(), code.String())}) // it is not OK
			left, cause = append(left, f), cmp.Or(cause, detailed.Err())
		}
	}
	return left, cause
}
