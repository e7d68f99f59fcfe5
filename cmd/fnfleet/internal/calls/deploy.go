package calls

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/definition"
	"github.com/fnfleet/fnfleet/internal/runtimes"
)

func deployCommand() *cli.Command {
	var (
		spec    v1alpha1.FunctionSpec
		timeout time.Duration
		noWait  bool
	)
	r := newRemote()
	return &cli.Command{
		Name:        "deploy",
		Category:    cmdline.DefineFunctions,
		Usage:       "make a function of a handler's file, folder or archive",
		ArgsUsage:   "NAME PATH",
		Description: cmdline.Help("It replaces the whole definition of NAME. For other settings, write one with spec.source.path, and apply that.", "fnfleet deploy hello ./handler.js"),
		Flags: r.flags(
			cmdline.Text("runtime", (*string)(&spec.Runtime), "the `RUNTIME`, such as nodejs, python313 or fission-v2 (default: by the files' names)"),
			cmdline.Text("handler", &spec.Handler, "the entry point, as `FILE.FUNCTION` (default: handler.main, or main in the only script)"),
			cmdline.Text("base-image", &spec.Image, "the runtime's `IMAGE`, in place of the stock one"),
			cmdline.Repeated("env", &spec.Env, parseVariable, "give the function the variable `NAME=VALUE`; repeat it for more"),
			cmdline.Duration("timeout", &timeout, time.Millisecond, "bound each call to `DURATION` (default: 1m)"),
			noWaitFlag(&noWait),
		),
		Action: r.action(2, 2, func(c *cli.Context, fleet *client.Client, args []string) error {
			if timeout > 0 {
				spec.Timeout = &metav1.Duration{Duration: timeout}
			}
			f, err := functionOfSource(c.Context, args[0], args[1], spec)
			if err != nil {
				return cmdline.Usage(err)
			}
			object := definition.Object{Kind: f.Kind, Name: f.Name, Value: f, Functions: []*v1alpha1.Function{f}}
			if err := r.apply(c, fleet, []definition.Object{object}, !noWait); err != nil {
				return err
			}
			if r.server == cmdline.DefaultServer && r.credentials == (credentials{}) {
				_, _ = fmt.Fprintf(c.App.ErrWriter, "call it with: curl http://%s/fn/%s\n", cmdline.DefaultHTTP, f.Name)
			} else {
				_, _ = fmt.Fprintf(c.App.ErrWriter, "call it at /fn/%s, on the dispatcher's HTTP address\n", f.Name)
			}
			return nil
		}),
	}
}

func parseVariable(text string) (v1alpha1.EnvVar, error) {
	name, value, found := strings.Cut(text, "=")
	if !found {
		return v1alpha1.EnvVar{}, errors.New("write NAME=VALUE")
	}
	return v1alpha1.EnvVar{Name: name, Value: value}, nil
}

var asFlags = strings.NewReplacer("spec.image", "--base-image", "spec.runtime", "--runtime", "spec.handler", "--handler", "spec.env", "--env", "spec.timeout", "--timeout", "metadata.name", "NAME")

// functionOfSource checks the function as a file's would be.
func functionOfSource(ctx context.Context, name, path string, spec v1alpha1.FunctionSpec) (*v1alpha1.Function, error) {
	absolute, err := filepath.Abs(path)
	if err == nil {
		_, err = os.Stat(path)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; name a handler's file, folder or archive", err)
	}
	if spec.Source = (&v1alpha1.Source{Path: absolute}); spec.Runtime == "" {
		if spec.Runtime, err = runtimes.Guess(ctx, &spec); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}

	f := &v1alpha1.Function{Spec: spec}
	f.APIVersion, f.Kind, f.Name = v1alpha1.APIVersion, v1alpha1.FunctionKind, name
	manifest, err := json.Marshal(f)
	if err != nil {
		return nil, err
	}
	parsed, err := definition.Parse(manifest)
	if err != nil {
		_, problem, _ := strings.Cut(err.Error(), ": ") // the user wrote no line
		return nil, errors.New(asFlags.Replace(problem))
	}
	return parsed[0], nil
}
