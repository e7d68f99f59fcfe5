package calls

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/roles"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
	"github.com/fnfleet/fnfleet/internal/protocol/render"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func runCommand() *cli.Command {
	var (
		job       jobFlags
		selection selectionFlags
		results   resultsDir
		server    = &remote{}
		private   = roles.NewPrivate()
	)
	return &cli.Command{
		Name:      "run",
		Category:  cmdline.RunFunctions,
		Usage:     "evaluate a function and wait for it",
		ArgsUsage: "FUNCTION [DIR|FILE] [-- key=value ...]",
		Description: cmdline.Help("With DIR, the package there is updated in place, and only if the function succeeds. Otherwise\n"+
			"FILE or standard input goes in, and the output is printed.\n\n"+
			"With no --server, a private fleet runs for this one call. FUNCTION may then be the path of a\n"+
			"KRM function's binary, such as ./set-team, and with --backend docker any image.",
			"fnfleet run set-namespace ./package -- namespace=shop", "echo hello | fnfleet run shout --server 127.0.0.1:9445"),
		Flags: slices.Concat(job.flags(), []cli.Flag{results.flag()}, selection.flags(), server.serverFlags(), private.Flags),
		Action: func(c *cli.Context) error {
			request, err := job.parse(c, 2)
			if err != nil {
				return err
			}
			// What is not looked into on its way goes in parts.
			var from jobInput
			streams := request.config == nil && selection.selection().IsAll() && results == ""
			if streams {
				from, err = job.input(c, request, request.paths[0])
			} else {
				from.spec, from.pkg, err = job.spec(c, request, request.paths[0])
			}
			if err != nil {
				return err
			}
			spec, pkg, streams := from.spec, from.pkg, streams && from.pkg == nil
			byKpt := pkg == nil && calledByKpt(spec.GetInput())
			pkg, merge, err := selection.narrow(spec, pkg, request.config)
			if err := cmp.Or(cmdline.Usage(err), results.create()); err != nil {
				return err
			}
			resp := &fnfleetv1.RunResponse{}
			run := func(fleet *client.Client) (err error) {
				if streams {
					resp.Job, err = from.run(c, fleet)
				} else {
					resp, err = fleet.API().Run(c.Context, &fnfleetv1.RunRequest{Spec: spec})
				}
				return err
			}
			switch remote, conflict := server.isChosen(c, private.IsWanted(c, spec.GetFunction())); {
			case conflict != nil:
				return conflict
			case remote:
				err = server.call(run)
			case job.callback != "":
				return cmdline.Usagef("a private fleet ends with this command, and so cannot deliver a callback").WithFix("add --server, or drop --callback")
			default:
				err = private.Call(c, spec, func(fleet *client.Client) error { return explainPrivate(run(fleet)) })
			}
			if err != nil || streams {
				return cmp.Or(err, problem.OfJob(resp.GetJob()))
			}
			result := results.of(resp)
			result.Image = request.function
			if err := results.write([]render.Result{result}, problem.OfJob(resp.GetJob())); err != nil {
				return err
			}
			if byKpt {
				resp.GetJob().Results = nil // kpt prints the results in the output, and standard error too
			}
			output, err := merge(resp.GetOutput())
			if err != nil && problem.OfJob(resp.GetJob()) == nil {
				return problem.Wrap(fnfleetv1.ReasonFunctionFailed, err)
			}
			return deliver(c, resp.GetJob(), output, pkg)
		},
	}
}

// isChosen reports whether a command that could start a private fleet is to call --server. A flag for a private fleet on the command
// line outweighs FNFLEET_SERVER, which may be set for other commands.
func (r *remote) isChosen(c *cli.Context, wantsPrivate bool) (bool, error) {
	if r.server != "" && wantsPrivate && cmdline.Typed(c, "server") {
		return false, cmdline.Usagef("--config, --functions, --max-payload, --backend with its flags, and a function's path are for a private fleet").
			WithFix("drop --server, or define the function there with fnfleet apply")
	}
	return r.server != "" && !wantsPrivate, nil
}

// calledByKpt reports whether input is what kpt sends to an exec function. kpt sets no variable, but only it
// sends both of these annotations: kustomize, which shows no results itself, lacks the first, and the output of
// "kpt fn source" or "kpt fn eval -o stdout" in a pipe lacks the second.
func calledByKpt(input []byte) bool {
	return bytes.Contains(input, []byte(kioutil.SeqIndentAnnotation)) && bytes.Contains(input, []byte(kioutil.IdAnnotation))
}

// explainPrivate is [explainStatus] for a call to a private fleet.
func explainPrivate(err error) error {
	if problem.ReasonOf(err) == problem.NotFound {
		return problem.From(err).WithFix("add --server to call a running fleet, define it with --config, " +
			"run an image with --backend docker, or begin a binary's path with ./")
	}
	return explainStatus("the private fleet", err)
}

// deliver hands a job that has ended to the user: the function's log and results on standard error,
// and its output on standard output or, if it succeeded, in the package.
func deliver(c *cli.Context, job *fnfleetv1.Job, output []byte, pkg *folder.Package) error {
	printLog(c, job)
	failure := problem.OfJob(job)
	if pkg == nil {
		if job.GetError().GetReason() == fnfleetv1.ReasonInvalidOutput {
			return failure
		}
		_, err := c.App.Writer.Write(output)
		return cmp.Or(failure, err)
	}
	if failure != nil {
		return fmt.Errorf("%w; no file was changed", failure)
	}

	changes, err := pkg.Write(output)
	for _, change := range changes {
		_, _ = fmt.Fprintln(c.App.Writer, change.Kind, cmdline.OneLine(change.Path))
	}
	if err != nil {
		return problem.Wrap(fnfleetv1.ReasonFunctionFailed, err)
	}
	if len(changes) == 0 {
		_, _ = fmt.Fprintln(c.App.Writer, "no file changed")
	}
	return nil
}

// printLog prints a job's log and results on standard error.
func printLog(c *cli.Context, job *fnfleetv1.Job) {
	if name := job.GetBuiltin(); name != "" {
		cmdline.Notef(c, "The built-in %s stood in for the image.", name)
	}
	log := string(job.GetLog())
	if log != "" && !strings.HasSuffix(log, "\n") {
		log += "\n"
	}
	_, _ = fmt.Fprint(c.App.ErrWriter, log)
	for _, result := range job.GetResults() {
		_, _ = fmt.Fprintln(c.App.ErrWriter, view.Result(result))
	}
}

// jobFlags holds the flags that describe a job.
type jobFlags struct {
	contentType              string
	fnConfig, idempotencyKey string
	timeout, deadline, delay time.Duration
	at, priority, key        string
	labels                   []string
	callback                 string
	// keyByFolder is a flag of submit only.
	keyByFolder bool
}

func (j *jobFlags) flags() []cli.Flag {
	return []cli.Flag{
		cmdline.Text("fn-config", &j.fnConfig, "give a KRM function the config in `FILE`"),
		cmdline.Text("content-type", &j.contentType, "give an HTTP function the input with this media `TYPE`, such as application/json"),
		cmdline.Duration("timeout", &j.timeout, 0, "bound each attempt to `DURATION` (default: the function's)"),
		cmdline.Duration("deadline", &j.deadline, 0, "bound the whole job, waiting included, to `DURATION`"),
		cmdline.Duration("delay", &j.delay, 0, "hold the job back for `DURATION`"),
		cmdline.Text("at", &j.at, "hold the job back until `TIME`, within 30 days: 'YYYY-MM-DD HH:MM', which is local, or RFC 3339"),
		cmdline.Text("priority", &j.priority, "the job's `PRIORITY`: high, normal or low (default: normal, and for run high)"),
		cmdline.Text("key", &j.key, "say whose job it is, such as a customer: each `KEY` gets equal worker time (default: the caller)"),
		labelFlag(&j.labels, "give the job a label, `NAME=VALUE`, to find it by; repeat it for several"),
		cmdline.Text("callback", &j.callback, "when the job has ended, send a signed POST to `URL`; see fnfleet callback-secret"),
		cmdline.Text("idempotency-key", &j.idempotencyKey, "make the command safe to repeat: the same `KEY` and input name the same job"),
	}
}

// jobRequest is the words "FUNCTION [PATH...] [-- key=value ...]".
type jobRequest struct {
	function string
	// paths is "-", for standard input, if the user named none.
	paths []string
	// config may be nil.
	config *yaml.RNode
	// options are those of the flags.
	options []client.JobOption
}

func (j *jobFlags) parse(c *cli.Context, maxArguments int) (request jobRequest, err error) {
	args, pairs := cmdline.SplitAtDashes(c)
	for _, arg := range args[min(1, len(args)):] {
		if _, err := os.Stat(arg); err != nil && strings.Contains(arg, "=") {
			return request, cmdline.Usagef("there is no file or folder %q", arg).
				WithFix("a function's config follows \"--\", as in: -- %s", arg)
		}
	}
	if _, err := cmdline.Arguments(c, args, 1, maxArguments); err != nil {
		return request, err
	}
	if mediaType, _, _ := mime.ParseMediaType(j.contentType); j.contentType != "" && !strings.Contains(mediaType, "/") {
		return request, cmdline.Usagef("--content-type is %q", j.contentType).WithFix("write a media type, such as application/json")
	}
	for _, pair := range pairs {
		if strings.HasPrefix(pair, "--") {
			return request, cmdline.Usagef("%s follows \"--\", where the function's key=value words go", pair).
				WithFix("put flags before it")
		}
	}
	request.function, request.paths = args[0], args[1:]
	if len(args) == 1 {
		request.paths = []string{"-"}
	}
	if request.options, err = j.options(c); err != nil {
		return request, err
	}
	if j.keyByFolder && slices.Contains(request.paths, "-") {
		return request, cmdline.Usagef("--key-by-folder needs files, and standard input is in no folder").WithFix("use --key")
	}
	request.config, err = j.config(pairs)
	return request, cmdline.Usage(err)
}

func (j *jobFlags) options(c *cli.Context) ([]client.JobOption, error) {
	if j.keyByFolder && cmdline.Typed(c, "key") {
		return nil, cmdline.Usagef("both --key and --key-by-folder give the job's key").WithFix("use one of them")
	}
	at, badAt := view.ParseTime("--at", j.at, time.Local)
	priority, badPriority := view.ParsePriority(j.priority)
	labels, badLabels := view.ParseLabels(j.labels)
	return []client.JobOption{
		client.WithContentType(j.contentType), client.WithIdempotencyKey(j.idempotencyKey),
		client.WithTimeout(j.timeout), client.WithDeadline(j.deadline), client.WithDelay(j.delay), client.WithAt(at),
		client.WithPriority(priority), client.WithKey(j.key), client.WithLabels(labels), client.WithCallback(j.callback),
	}, cmp.Or(badAt, badPriority, badLabels)
}

// spec reads one of a request's paths. It returns the package if that is a folder.
func (j *jobFlags) spec(c *cli.Context, request jobRequest, path string) (*fnfleetv1.JobSpec, *folder.Package, error) {
	input, pkg, err := readInput(c, path, request.config.Copy())
	if err != nil {
		return nil, nil, cmdline.Usage(err)
	}
	spec, err := j.specFor(request, path, input)
	return spec, pkg, err
}

// config returns the KRM function's config, or nil if the user gave none.
func (j *jobFlags) config(pairs []string) (*yaml.RNode, error) {
	switch {
	case j.fnConfig != "" && len(pairs) > 0:
		return nil, cmdline.Usagef("both --fn-config and key=value words give the function's config").WithFix("use one of them")
	case j.fnConfig != "":
		return krm.ConfigFromFile(j.fnConfig)
	case len(pairs) > 0:
		return krm.ConfigFromArgs(pairs)
	}
	return nil, nil
}

func readInput(c *cli.Context, path string, config *yaml.RNode) (input []byte, pkg *folder.Package, err error) {
	if path == "-" {
		input, err = readStdin(c)
	} else if info, statErr := os.Stat(path); statErr == nil && !info.IsDir() {
		input, err = os.ReadFile(path) //nolint:gosec // the user names it
	} else {
		return readPackage(c, path, config)
	}
	if err != nil || config == nil {
		return input, nil, err
	}
	if input, err = krm.SetConfig(input, config); err != nil && path != "-" {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return input, nil, err
}

// readPackage also accepts a package with no resources, because a function may generate them.
func readPackage(c *cli.Context, dir string, config *yaml.RNode) ([]byte, *folder.Package, error) {
	pkg, err := folder.Read(dir)
	if err != nil {
		return nil, nil, err
	}
	for _, warning := range pkg.Warnings() {
		cmdline.Notef(c, "Warning: %s", warning)
	}
	if entries, _ := os.ReadDir(dir); pkg.IsEmpty() && len(entries) > 0 {
		cmdline.Notef(c, "Warning: %s has no Kubernetes resources, so the input is an empty ResourceList. "+
			"For a job for each of its files, submit %s", dir, filepath.Join(dir, "*"))
	}
	input, err := pkg.ResourceList(config)
	return input, pkg, err
}

func readStdin(c *cli.Context) ([]byte, error) { return readAll(c, c.App.Reader) }

// readAll returns on a signal, which a read from a terminal would not.
func readAll(c *cli.Context, from io.Reader) ([]byte, error) {
	var input []byte
	read := make(chan error, 1)
	go func() {
		var err error
		input, err = io.ReadAll(from)
		read <- err
	}()
	select {
	case err := <-read:
		return input, err
	case <-c.Done():
		return nil, errors.New("interrupted while reading standard input")
	}
}
