package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func TestFlagsMayStandAnywhere(t *testing.T) {
	for line, want := range map[string]string{
		"run fn dir --timeout 5s":              "run --timeout 5s -- fn dir",
		"--server a:1 result id --wait":        "result --server a:1 --wait -- id",
		"result --wait id -o json":             "result --wait -o json -- id",
		"run fn --timeout=5s - -- a=b --x":     "run --timeout=5s -- fn - -- a=b --x",
		"submit --idempotency-key -- fn":       "submit --idempotency-key -- -- fn",
		"submit --idempotency-key --wait jobs": "submit --idempotency-key --wait -- jobs",
		"jobs -ojson":                          "jobs -o=json --",
		"logs -f id":                           "logs -f -- id",
		"-f a.yaml apply":                      "apply -f a.yaml --",
		"--version":                            "--version",
		"help run":                             "help run",
	} {
		got, err := cmdline.FlagsFirst(newApp(), strings.Fields("fnfleet "+line))
		if err != nil || strings.Join(got, " ") != "fnfleet "+want {
			t.Errorf("%s: got %v, %v; want %s", line, got, err, want)
		}
	}
	if _, err := cmdline.FlagsFirst(newApp(), strings.Fields("fnfleet jobs --server")); problem.ExitCode(err) != problem.ExitUsage {
		t.Errorf("a flag with no value gives %v", err)
	}
}

func TestTheParsersErrorsAreReworded(t *testing.T) {
	for line, want := range map[string]string{
		"jobs --limt 3":  "unknown flag --limt; write --limit, or see fnfleet jobs --help",
		"jobs -x":        "unknown flag -x; see fnfleet jobs --help",
		"jobs --limit 0": `invalid value "0" for flag --limit: write a whole number from 1 to 1000000; see fnfleet jobs --help`,
		"jbos":           `unknown command "jbos"; write jobs, or see fnfleet --help`,
		"help jbos":      "No help topic for 'jbos'",
	} {
		err := run(t.Context(), newApp(), strings.Fields("fnfleet "+line))
		if problem.ExitCode(err) != problem.ExitUsage || err.Error() != want {
			t.Errorf("%s: got %v, want the usage error %s", line, err, want)
		}
	}
}

// A flag may stand ahead of its command, so a name must mean one kind of flag.
func TestEveryFlagHasAVariableAndOneKind(t *testing.T) {
	takesValue := map[string]bool{}
	for _, command := range newApp().Commands {
		for _, f := range command.Flags {
			flag, name := f.(cli.DocGenerationFlag), f.Names()[0]
			want := variableOf(f)
			if command.Name == "submit" && name == "wait" {
				want = "FNFLEET_SUBMIT_WAIT"
			}
			if !slices.Equal(flag.GetEnvVars(), []string{want}) {
				t.Errorf("%s --%s lacks %s", command.Name, name, want)
			}
			if kind, seen := takesValue[name]; seen && kind != flag.TakesValue() {
				t.Errorf("--%s takes a value in some commands only", name)
			}
			takesValue[name] = flag.TakesValue()
		}
	}
}

// The words are separated by spaces.
func FuzzFlagsFirst(f *testing.F) {
	for _, line := range []string{"run fn --timeout 5s - -- a=b --x", "--server a:1 result id --wait", "submit --idempotency-key -- fn", "apply -f a --filename=b", "help run"} {
		f.Add(line)
	}
	app := newApp()
	f.Fuzz(func(t *testing.T, line string) {
		argv := strings.Split("fnfleet "+strings.ReplaceAll(line, "-ojson", "-o=json"), " ")
		got, err := cmdline.FlagsFirst(app, slices.Clone(argv))
		if err != nil {
			if problem.ExitCode(err) != problem.ExitUsage {
				t.Fatalf("got error %v, want one of usage", err)
			}
			return
		}
		if app.Command(got[1]) == nil {
			return
		}
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(append(argv, "--")))) {
			t.Fatalf("%q has other words than %q and two dashes", got, argv)
		}
		// Without the dashes that were added, it is a line that has its flags first already.
		for i := range got {
			if again, _ := cmdline.FlagsFirst(app, slices.Delete(slices.Clone(got), i, i+1)); got[i] == "--" && slices.Equal(again, got) {
				return
			}
		}
		t.Fatalf("%q changes when its flags are moved again", got)
	})
}
