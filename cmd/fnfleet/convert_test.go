package main

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func runConvert(stdin string, args ...string) (stdout, stderr string, err error) {
	var out, notes strings.Builder
	app := newApp()
	app.Reader, app.Writer, app.ErrWriter = strings.NewReader(stdin), &out, &notes
	err = app.Run(testkit.Must(cmdline.FlagsFirst(app, append([]string{"fnfleet", "convert"}, args...))))
	return out.String(), notes.String(), err
}

const trigger = "apiVersion: fission.io/v1\nkind: HTTPTrigger\nmetadata: {name: route}\nspec: {functionref: {name: greet}}\n"

func TestConvertPrintsFunctionsAndNotesApart(t *testing.T) {
	stdout, stderr, err := runConvert(trigger, "-f", "../../examples/kyma.yaml", "../../examples/fission.yaml", "-")
	testkit.Check(t, err)
	if functions := testkit.Must(definition.Parse([]byte(stdout))); len(functions) != 2 || strings.Contains(stdout, "maxQueued") {
		t.Errorf("got %s, want two functions without their defaults", stdout)
	}
	if !strings.HasPrefix(stderr, "note: standard input: line 1: HTTPTrigger route") || strings.Count(stderr, "\n") != 1 {
		t.Errorf("got the notes %q, want the trigger's", stderr)
	}

	again, _, err := runConvert(stdout, "-f", "-")
	testkit.Check(t, err)
	if diff := cmp.Diff(stdout, again); diff != "" {
		t.Errorf("converted a second time (-first +second):\n%s", diff)
	}
}

func TestConvertRefuses(t *testing.T) {
	for want, args := range map[string][]string{
		"an argument is missing":  nil,
		"cannot read definitions": {"-f", "missing.yaml"},
		"defines no function":     {"-f", "-"},
		"apply it as it is":       {"-f", "../../examples/kyma.yaml", "../../examples/functionconfig.yaml"},
	} {
		t.Run(want, func(t *testing.T) {
			if stdout, _, err := runConvert(trigger, args...); problem.ExitCode(err) != problem.ExitUsage || !strings.Contains(err.Error(), want) || stdout != "" {
				t.Errorf("got %q and the error %v, want only an error of use with %q", stdout, err, want)
			}
		})
	}
}
