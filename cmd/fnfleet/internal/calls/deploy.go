package calls

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// deployment is what "fnfleet deploy" was told to change. The rest of the function stays as it is.
type deployment struct {
	name, path string
	// given has the runtime, handler, image and variables of the flags.
	given                     v1alpha1.FunctionSpec
	timeout                   time.Duration
	keepSucceeded, keepFailed time.Duration
	unsetEnv, unset           []string
	replace                   bool
}

func deployCommand() *cli.Command {
	var (
		d      deployment
		noWait bool
	)
	r := newRemote()
	return &cli.Command{
		Name:      "deploy",
		Category:  cmdline.DefineFunctions,
		Usage:     "make a function of a handler's file, folder or archive",
		ArgsUsage: "NAME [PATH]",
		Description: cmdline.Help("If NAME exists, only what is given changes: its other variables and settings stay, and with no PATH its code.\n"+
			"For settings that have no flag, write a definition with spec.source.path, and apply that.",
			"fnfleet deploy hello ./handler.js --env REGION=north", "fnfleet deploy hello --unset-env REGION --unset timeout"),
		Flags: r.flags(
			cmdline.Text("runtime", (*string)(&d.given.Runtime),
				"the `RUNTIME`, such as nodejs, python313 or fission-v2 (default: by the files' names)"),
			cmdline.Text("handler", &d.given.Handler, "the entry point, as `FILE.FUNCTION` (default: handler.main, or main in the only script)"),
			cmdline.Text("base-image", &d.given.Image, "the runtime's `IMAGE`, in place of the stock one"),
			cmdline.Repeated("env", &d.given.Env, parseVariable, "give the function the variable `NAME=VALUE`; repeat it for more"),
			cmdline.Duration("timeout", &d.timeout, time.Millisecond, "bound each call to `DURATION` (default: 1m)"),
			cmdline.Duration("keep-succeeded", &d.keepSucceeded, time.Second,
				"keep each job that succeeded for `DURATION` (default: the fleet's --result-ttl)"),
			cmdline.Duration("keep-failed", &d.keepFailed, time.Second, "keep each job that failed, and its input, for `DURATION` (default: 168h)"),
			cmdline.List("unset-env", &d.unsetEnv, "remove the variable `NAME`"),
			cmdline.List("unset", &d.unset,
				"put a `SETTING` back to its default: base-image, or a field of spec such as timeout, env or pods.max"),
			cmdline.Bool("replace", &d.replace, "keep nothing of the function that has this name"),
			noWaitFlag(&noWait),
		),
		Action: r.action(1, 2, func(c *cli.Context, fleet *client.Client, args []string) error {
			d.name = args[0]
			if len(args) > 1 {
				d.path = args[1]
				if _, err := os.Stat(d.path); err != nil {
					return cmdline.Usagef("%w", err).WithFix("name a handler's file, folder or archive")
				}
			}
			f, err := d.current(c.Context, fleet)
			if err != nil {
				return err
			}
			if f, err = d.change(c, f); err != nil {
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

// current returns the function to start from: the fleet's, or an empty one.
func (d *deployment) current(ctx context.Context, fleet *client.Client) (*v1alpha1.Function, error) {
	f := &v1alpha1.Function{}
	f.APIVersion, f.Kind, f.Name = v1alpha1.APIVersion, v1alpha1.FunctionKind, d.name
	if d.replace {
		return f, nil
	}
	resp, err := fleet.API().ListFunctions(ctx, &fnfleetv1.ListFunctionsRequest{Function: d.name})
	for _, known := range resp.GetFunctions() {
		// The fleet itself refuses a deploy for a function that a file owns.
		if known.GetName() == d.name && (known.GetSource() == catalog.SourceAPI || known.GetSource() == catalog.SourceBuiltin) {
			if r := known.GetRelease(); d.path == "" && (r.GetState() == fnfleetv1.ReleaseRolledBack || r.GetState() == fnfleetv1.ReleaseWithdrawn) {
				return nil, cmdline.Usagef("revision %d serves after a rollback, and function %s would keep the code that it was rolled back from", r.GetRevision(), d.name).
					WithFix("name the code to deploy: fnfleet deploy NAME PATH")
			}
			return f, json.Unmarshal([]byte(known.GetManifest()), f)
		}
	}
	return f, err
}

// change applies the flags to f. It returns the result with its defaults, checked as a definition in a file would be.
func (d *deployment) change(c *cli.Context, f *v1alpha1.Function) (_ *v1alpha1.Function, err error) {
	switch {
	case f.Spec.Source == nil && f.Spec.Timeout != nil: // the timeout is a default, which only a stored function has
		return nil, cmdline.Usagef("function %s is not made from source, so its settings do not carry over", d.name).
			WithFix("add --replace to take its place, or choose another name")
	case d.replace && d.path == "":
		return nil, cmdline.Usagef("--replace keeps nothing, not even the code").WithFix("usage: fnfleet deploy NAME PATH --replace")
	case f.Spec.Source == nil && d.path == "":
		return nil, cmdline.Usagef("function %s has no code yet", d.name).WithFix("usage: fnfleet deploy NAME PATH")
	}
	if f, err = d.withoutUnset(c, f); err != nil {
		return nil, err
	}
	spec := &f.Spec
	spec.Handler, spec.Image = cmp.Or(d.given.Handler, spec.Handler), cmp.Or(d.given.Image, spec.Image)
	if d.timeout > 0 {
		spec.Timeout = &metav1.Duration{Duration: d.timeout}
	}
	if d.keepSucceeded > 0 {
		spec.Keep.Succeeded = &metav1.Duration{Duration: d.keepSucceeded}
	}
	if d.keepFailed > 0 {
		spec.Keep.Failed = &metav1.Duration{Duration: d.keepFailed}
	}
	kept := len(spec.Env)
	for _, variable := range d.given.Env {
		if i := slices.IndexFunc(spec.Env[:kept], func(v v1alpha1.EnvVar) bool { return v.Name == variable.Name }); i >= 0 {
			spec.Env[i] = variable
		} else {
			spec.Env = append(spec.Env, variable)
		}
	}
	if err := d.setSource(c, spec); err != nil {
		return nil, err
	}
	f.Default()
	if err := definition.Validate(f); err != nil {
		return nil, inTermsOfFlags(err)
	}
	return f, nil
}

// flagOfField holds what sets each field of a definition on the command line.
var flagOfField = map[string]string{
	"spec.image": "--base-image", "spec.runtime": "--runtime", "spec.handler": "--handler",
	"spec.env": "--env", "spec.timeout": "--timeout", "metadata.name": "NAME",
	"spec.keep.succeeded": "--keep-succeeded", "spec.keep.failed": "--keep-failed",
}

// topField matches the part of a field's path that a flag may stand for.
var topField = regexp.MustCompile(`\b(spec\.keep|spec|metadata)\.\w+`)

// inTermsOfFlags words a field's error for a user who has given flags, and has written no fields. It renames the fields in
// the path and the fix, and leaves the cause alone, which may quote the user's value.
func inTermsOfFlags(err error) error {
	invalid, ok := errors.AsType[*definition.FieldError](err)
	if !ok {
		return err
	}
	asFlag := func(field string) string { return cmp.Or(flagOfField[field], field) }
	return &definition.FieldError{
		Path: topField.ReplaceAllStringFunc(invalid.Path, asFlag),
		Err:  invalid.Err.WithFix("%s", topField.ReplaceAllStringFunc(invalid.Err.Fix, asFlag)),
	}
}

// withoutUnset returns f without what --unset and --unset-env name. What is gone already is no error, so that the command can be
// repeated.
func (d *deployment) withoutUnset(c *cli.Context, f *v1alpha1.Function) (*v1alpha1.Function, error) {
	for _, name := range d.unsetEnv {
		before := len(f.Spec.Env)
		f.Spec.Env = slices.DeleteFunc(f.Spec.Env, func(v v1alpha1.EnvVar) bool { return v.Name == name })
		if len(f.Spec.Env) == before {
			cmdline.Notef(c, "note: function %s has no variable %s to remove", d.name, name)
		}
	}
	var object map[string]any
	if err := recode(f, &object); err != nil {
		return nil, err
	}
	for _, setting := range d.unset {
		field := strings.Split("spec."+strings.TrimPrefix(strings.Replace(setting, "base-image", "image", 1), "spec."), ".")
		if !isField(reflect.TypeFor[v1alpha1.Function](), field) {
			return nil, cmdline.Usagef("--unset has %q, which is no field of a function's spec", setting).
				WithFix("write one such as timeout, env or pods.max")
		} else if field[1] == "source" {
			return nil, cmdline.Usagef("--unset cannot take a function's source").WithFix("give another as PATH, or use fnfleet delete")
		}
		unstructured.RemoveNestedField(object, field...)
	}
	f = &v1alpha1.Function{}
	return f, recode(object, f)
}

// isField reports whether the JSON of a type may have a value at a path of field names.
func isField(of reflect.Type, path []string) bool {
	for of.Kind() == reflect.Pointer {
		of = of.Elem()
	}
	if len(path) == 0 || of.Kind() != reflect.Struct {
		return len(path) == 0 || of.Kind() == reflect.Map
	}
	return slices.ContainsFunc(reflect.VisibleFields(of), func(field reflect.StructField) bool {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		return name == path[0] && isField(field.Type, path[1:])
	})
}

// recode copies one value into another through JSON.
func recode(from, to any) error {
	text, err := json.Marshal(from)
	return cmp.Or(err, json.Unmarshal(text, to))
}

// setSource sets the source and the runtime. A function keeps its runtime, with its version, unless the new code is in another
// language.
func (d *deployment) setSource(c *cli.Context, spec *v1alpha1.FunctionSpec) error {
	spec.Runtime = cmp.Or(d.given.Runtime, spec.Runtime)
	if d.path == "" {
		return nil
	}
	absolute, err := filepath.Abs(d.path)
	if err != nil {
		return err
	}
	spec.Source = &v1alpha1.Source{Path: absolute}
	current := runtimes.Of(spec.Runtime)
	if d.given.Runtime != "" || spec.Runtime != "" && current == nil {
		return nil
	}
	switch guess, err := runtimes.Guess(c.Context, spec); {
	case err != nil && current == nil:
		return fmt.Errorf("%s: %w", d.path, err)
	case current == nil:
		spec.Runtime = guess
	case err == nil && guess != current.Name:
		cmdline.Notef(c, "note: the runtime of function %s changes from %s to %s", d.name, spec.Runtime, guess)
		spec.Runtime = guess
	}
	return nil
}
