package agent_test

import (
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func wantExplained(t *testing.T, message, cause, fix string) {
	t.Helper()
	gotCause, gotFix, _ := strings.Cut(message, "; ")
	if !strings.Contains(gotCause, cause) || !strings.Contains(gotFix, fix) || strings.ContainsAny(message, "\r\n") {
		t.Errorf("got %q, want one line with the cause %q and the fix %q", message, cause, fix)
	}
}

func TestLoadExplainsABadCommand(t *testing.T) {
	for name, tc := range map[string]struct {
		command         []string
		dir, cause, fix string
	}{
		"no command":            {cause: "no command", fix: "spec.command"},
		"not on PATH":           {command: []string{"no-such-program"}, cause: `"no-such-program" not found`, fix: "install it"},
		"no such file":          {command: []string{"./missing"}, cause: `missing" not found`, fix: "build it"},
		"not executable":        {command: []string{"./plain"}, cause: `plain" is not an executable`, fix: "chmod +x"},
		"a folder":              {command: []string{"./"}, cause: "is not an executable", fix: "spec.command"},
		"a line for the shell":  {command: []string{"tr a-z A-Z"}, cause: "not found", fix: "each word"},
		"a line with a path":    {command: []string{"./plain --verbose"}, cause: "not found", fix: "each word"},
		"no working folder":     {command: []string{"cat"}, dir: "missing", cause: "no folder", fix: "spec.workingDir"},
		"a file as that folder": {command: []string{"cat"}, dir: "plain", cause: "no folder", fix: "spec.workingDir"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.write("plain", "#!/bin/sh\n", 0o644)
			req := p.function(tc.command...)
			req.WorkingDir = p.path(tc.dir)
			_, err := p.Load(t.Context(), req)
			wantCode(t, err, codes.InvalidArgument)
			wantExplained(t, status.Convert(err).Message(), tc.cause, tc.fix)
		})
	}
}

func TestTheFixForAMissingCommandDependsOnWhoChoseIt(t *testing.T) {
	t.Chdir(t.TempDir())
	p := newPod(t)
	runtime := p.function("no-such-program")
	runtime.Server = &agentpb.Server{Http: &agentpb.HTTPServer{Loader: agentpb.Loader_LOADER_OWN}}
	_, err := p.Load(t.Context(), runtime)
	wantCode(t, err, codes.InvalidArgument)
	wantExplained(t, status.Convert(err).Message(), "not found", "install it there, or run the function in an image that has it")

	build := p.function("no-such-program")
	build.Build = true
	p.load(build)
	p.write("source", "", 0o600)
	input := testkit.Must(proto.Marshal(&agentpb.BuildInput{Bundle: testkit.Must(bundle.Pack(p.path("source"), nil))}))
	wantExplained(t, p.call(request(string(input))).GetStartError(), "not found", "correct spec.build.command")
}

func TestCallExplainsAProgramThatDoesNotStart(t *testing.T) {
	for name, tc := range map[string]struct{ script, removed, cause, fix string }{
		"no #! line":            {script: "echo hello\n", cause: "not a program for this machine", fix: "#! line"},
		"no such interpreter":   {script: "#!/no/such/shell\n", cause: "interpreter is missing", fix: "#! line"},
		"saved on Windows":      {script: "#!/bin/sh\r\n", cause: "interpreter is missing", fix: "carriage return"},
		"removed after loading": {script: "#!/bin/sh\n", removed: "fn", cause: `fn" not found`, fix: "build it"},
		"its folder is removed": {script: "#!/bin/sh\n", removed: "work", cause: "no folder", fix: "spec.workingDir"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPod(t)
			p.write("fn", tc.script, 0o755)
			req := p.function(p.path("fn"))
			req.WorkingDir = p.path("work")
			testkit.Check(t, os.Mkdir(req.GetWorkingDir(), 0o700))
			p.load(req)
			if tc.removed != "" {
				testkit.Check(t, os.Remove(p.path(tc.removed)))
			}

			got := p.call(request(""))
			if got.GetEnding() != agentpb.Ending_ENDING_NOT_STARTED {
				t.Fatalf("got %v, want a program that did not start", got)
			}
			wantExplained(t, got.GetStartError(), tc.cause, tc.fix)
		})
	}
}

func TestEnvironmentAndWorkingDir(t *testing.T) {
	t.Setenv("OVERRIDDEN", "the agent's")
	p := newPod(t)
	testkit.Check(t, os.Mkdir(p.path("bin"), 0o700))
	p.write("bin/greet", "#!/bin/sh\nread -r data <data; echo \"$1|$GREETING|$OVERRIDDEN|$data\"\n", 0o755)
	p.write("data", "from the folder\n", 0o644)

	req := p.function("greet", "$HOME *")
	req.Env = []string{"PATH=" + p.path("bin"), "GREETING=a=b c", "OVERRIDDEN=the function's"}
	p.load(req)
	if got, want := p.output(), "$HOME *|a=b c|the function's|from the folder"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
