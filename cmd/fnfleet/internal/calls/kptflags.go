package calls

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
	"github.com/fnfleet/fnfleet/internal/protocol/render"
)

// This file has the flags that mean what they do in "kpt fn eval".

// selectionFlags holds --match-* and --exclude-*.
type selectionFlags struct{ match, exclude selectorFlags }

func (s *selectionFlags) flags() []cli.Flag {
	return cmdline.Under("Select resources", slices.Concat(s.match.flags("match", "send only"), s.exclude.flags("exclude", "hold back"))...)
}

func (s *selectionFlags) selection() krm.Selection {
	return krm.Selection{Match: []krm.Selector{s.match.selector()}, Exclude: []krm.Selector{s.exclude.selector()}}
}

// narrow leaves only the selected resources in a job's input, which was read from pkg unless that is nil. It returns the package
// to write the output to, and a function that gives the output to print.
func (s *selectionFlags) narrow(spec *fnfleetv1.JobSpec, pkg *folder.Package, config *yaml.RNode) (
	_ *folder.Package, merge func(output []byte) ([]byte, error), err error,
) {
	selection := s.selection()
	merge = func(output []byte) ([]byte, error) { return output, nil }
	switch {
	case selection.IsAll():
	case pkg != nil:
		pkg = pkg.Select(selection)
		spec.Input, err = pkg.ResourceList(config)
	default:
		spec.Input, merge, err = selection.Narrow(spec.GetInput())
	}
	return pkg, merge, err
}

type selectorFlags struct {
	krm.Selector
	labels, annotations [][2]string
}

func (s *selectorFlags) flags(prefix, verb string) []cli.Flag {
	pair := func(text string) ([2]string, error) {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return [2]string{}, errors.New("write KEY=VALUE, and repeat the flag for more")
		}
		return [2]string{key, value}, nil
	}
	verb += " the resources with "
	return []cli.Flag{
		cmdline.Text(prefix+"-api-version", &s.APIVersion, verb+"this `APIVERSION`"),
		cmdline.Text(prefix+"-kind", &s.Kind, verb+"this `KIND`"),
		cmdline.Text(prefix+"-name", &s.Name, verb+"this `NAME`"),
		cmdline.Text(prefix+"-namespace", &s.Namespace, verb+"this `NAMESPACE`"),
		cmdline.Repeated(prefix+"-labels", &s.labels, pair, verb+"the label `KEY=VALUE`; may be repeated"),
		cmdline.Repeated(prefix+"-annotations", &s.annotations, pair, verb+"the annotation `KEY=VALUE`; may be repeated"),
	}
}

func (s *selectorFlags) selector() krm.Selector {
	asMap := func(pairs [][2]string) map[string]string {
		m := make(map[string]string, len(pairs))
		for _, pair := range pairs {
			m[pair[0]] = pair[1]
		}
		return m
	}
	s.Labels, s.Annotations = asMap(s.labels), asMap(s.annotations)
	return s.Selector
}

// resultsDir is the value of --results-dir. If it is empty, its methods do nothing.
type resultsDir string

func (d *resultsDir) flag() cli.Flag {
	return cmdline.Text("results-dir", (*string)(d), "write the results, logs and exit codes to results.yaml in `DIR`, as kpt does")
}

// create makes the folder, so that a wrong path shows before any function runs.
func (d *resultsDir) create() error {
	if *d == "" {
		return nil
	}
	if err := os.MkdirAll(string(*d), 0o777); err != nil { //nolint:gosec // less the umask, as for any new folder
		return cmdline.Usagef("--results-dir: %w", err).WithFix("name a folder that you may write to")
	}
	return nil
}

// of returns what a job reported. resp is nil if the fleet refused it.
func (d *resultsDir) of(resp *fnfleetv1.RunResponse) render.Result {
	if *d == "" {
		return render.Result{}
	}
	job := resp.GetJob()
	result := render.Result{
		Stderr: strings.ToValidUTF8(string(job.GetLog()), "\uFFFD"), ExitCode: int(job.GetExitCode()), Results: render.ResultsOf(resp.GetOutput()),
	}
	if result.ExitCode == 0 && (job == nil || problem.OfJob(job) != nil) {
		result.ExitCode = 1
	}
	return result
}

// write writes the results of a command that ends with failure, which may be nil.
func (d *resultsDir) write(results []render.Result, failure error) error {
	if *d == "" {
		return nil
	}
	return cmdline.Usage(render.WriteResults(string(*d), results, failure != nil))
}
