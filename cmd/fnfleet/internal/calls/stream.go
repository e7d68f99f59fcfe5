package calls

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/urfave/cli/v2"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
)

// This file sends inputs and fetches outputs in parts, so that neither has to fit into memory.

// readAhead is how much of an input is read before the fleet is called. So a slow pipe with less does not count as a stalled caller.
const readAhead = 16 << 20

// jobInput is a job and its input.
type jobInput struct {
	// spec has the input, unless large does.
	spec *fnfleetv1.JobSpec
	// pkg is set if the input is a folder's.
	pkg *folder.Package
	// large opens an input that is over [readAhead]. isPipe says that this can be done only once.
	large  func() (_ io.ReadCloser, size int64, _ error)
	isPipe bool
}

// input is [jobFlags.spec], except that it leaves a large input unread if that goes to the fleet as it is.
func (j *jobFlags) input(c *cli.Context, request jobRequest, path string) (in jobInput, err error) {
	info, noFile := os.Stat(path)
	if request.config != nil || path != "-" && (noFile != nil || info.IsDir() || info.Mode().IsRegular() && info.Size() <= readAhead) {
		in.spec, in.pkg, err = j.spec(c, request, path)
		return in, err
	}
	if in.spec, err = j.specFor(request, path, nil); err != nil {
		return in, err
	}
	if path != "-" && info.Mode().IsRegular() {
		in.large = func() (io.ReadCloser, int64, error) {
			file, err := os.Open(path) //nolint:gosec // the user names it
			return file, info.Size(), cmdline.Usage(err)
		}
		return in, nil
	}
	pipe := io.NopCloser(c.App.Reader)
	if path != "-" {
		if pipe, err = os.Open(path); err != nil { //nolint:gosec // the same
			return in, cmdline.Usage(err)
		}
	}
	head, err := readAll(c, io.LimitReader(pipe, readAhead+1))
	if err != nil || len(head) <= readAhead {
		in.spec.Input = head
		return in, cmdline.Usage(cmp.Or(err, pipe.Close()))
	}
	in.isPipe, in.large = true, func() (io.ReadCloser, int64, error) { // the pipe closes with the command
		return io.NopCloser(io.MultiReader(bytes.NewReader(head), pipe)), -1, nil
	}
	return in, nil
}

func (j *jobFlags) specFor(request jobRequest, path string, input []byte) (_ *fnfleetv1.JobSpec, err error) {
	spec := client.Spec(request.function, input, request.options...)
	if j.keyByFolder {
		path, err = filepath.Abs(path)
		spec.Key = filepath.Base(filepath.Dir(path))
	}
	return spec, err
}

// isLarge reports whether the input should go in parts.
func (in jobInput) isLarge() bool { return in.large != nil || len(in.spec.GetInput()) > blob.Threshold }

// send gives call the input, which shows its progress, and the rest of the job.
func (in jobInput) send(c *cli.Context, call func(input io.Reader, job client.JobOption) error) (err error) {
	input, size := io.NopCloser(bytes.NewReader(in.spec.GetInput())), int64(len(in.spec.GetInput()))
	if in.large != nil {
		if input, size, err = in.large(); err != nil {
			return err
		}
	}
	defer func() { _ = input.Close() }()
	bar := newByteBar(c, "sending", size, true)
	defer func() { _ = bar.Finish() }()
	return call(sized{io.TeeReader(input, bar), size}, func(spec *fnfleetv1.JobSpec) {
		proto.Merge(spec, in.spec)
		spec.Input = nil
	})
}

// sized tells the client how large an input is, or with -1 that this is unknown.
type sized struct {
	io.Reader
	size int64
}

func (s sized) Len() int { return int(s.size) }

func (in jobInput) submit(c *cli.Context, fleet *client.Client) (resp *fnfleetv1.SubmitStreamResponse, err error) {
	if !in.isLarge() {
		whole, err := fleet.API().Submit(c.Context, &fnfleetv1.SubmitRequest{Spec: in.spec})
		return &fnfleetv1.SubmitStreamResponse{Job: whole.GetJob()}, err
	}
	err = in.send(c, func(input io.Reader, job client.JobOption) error {
		resp, err = fleet.SubmitStream(c.Context, in.spec.GetFunction(), input, job)
		return err
	})
	return resp, err
}

// run runs the job, and prints its log and its output. It returns the job, whether or not that has succeeded.
func (in jobInput) run(c *cli.Context, fleet *client.Client) (*fnfleetv1.Job, error) {
	var output *client.Download
	err := in.send(c, func(input io.Reader, job client.JobOption) (err error) {
		output, err = fleet.RunStream(c.Context, in.spec.GetFunction(), input, job)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	if calledByKpt(in.spec.GetInput()) {
		output.Job.Results = nil // kpt prints the results in the output, and standard error too
	}
	if printLog(c, output.Job); output.Job.GetError().GetReason() == fnfleetv1.ReasonInvalidOutput {
		return output.Job, nil
	}
	return output.Job, printDownload(c, output)
}

// printDownload copies a download to standard output.
func printDownload(c *cli.Context, from *client.Download) error {
	bar := newByteBar(c, "receiving", from.Size, !isTerminal(c.App.Writer))
	defer func() { _ = bar.Finish() }()
	_, err := io.Copy(io.MultiWriter(c.App.Writer, bar), from)
	if _, ofFailedJob := errors.AsType[*client.JobError](err); ofFailedJob {
		return nil
	}
	return err
}

// lacksOutput reports whether a job's output was too large to come with it.
func lacksOutput(result *client.Result) bool {
	return int64(len(result.Output)) < result.Job.GetOutputSize() && !result.Job.GetOutputExpired()
}

// deliverLarge is [deliver] for a job that lacks its output.
func deliverLarge(c *cli.Context, fleet *client.Client, id string) error {
	output, err := fleet.OpenOutput(c.Context, id)
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	printLog(c, output.Job)
	return cmp.Or(printDownload(c, output), problem.OfJob(output.Job))
}

// saveOutput writes the output of a job that has succeeded to a file, and first fetches it if need be.
func saveOutput(ctx context.Context, fleet *client.Client, path string, result *client.Result) error {
	output := io.NopCloser(bytes.NewReader(result.Output))
	if lacksOutput(result) {
		var err error
		if output, err = fleet.OpenOutput(ctx, result.Job.GetId()); err != nil {
			return err
		}
	}
	defer func() { _ = output.Close() }()
	return writeOutput(path, output, result.Job.GetFinishedAt().AsTime())
}

// newByteBar returns a bar for a transfer, whose size may be -1. It shows only on a terminal, and for a large one.
func newByteBar(c *cli.Context, step string, size int64, wanted bool) *progressbar.ProgressBar {
	return progressbar.NewOptions64(cmp.Or(size, 1),
		progressbar.OptionSetVisibility(wanted && (size < 0 || size > blob.Threshold) && isTerminal(c.App.ErrWriter)),
		progressbar.OptionSetWriter(c.App.ErrWriter), progressbar.OptionSetDescription(step), progressbar.OptionShowCount(),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionSetWidth(30), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}
