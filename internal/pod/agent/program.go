package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// program is a function's command, ready to start.
type program struct {
	path string
	args []string
	env  []string
	dir  string
	// root, if it is set, is the folder that path must stay in.
	root string
	// files are the executable and those arguments that name files, such as a script.
	files  []string
	memory memoryWatch
	// logsAll makes standard output a part of the log.
	logsAll bool

	// The rest is for messages. place is where the program is, and field is the part of the definition that names it.
	place, field string
	// isRuntime means that the program is the interpreter of one of the fleet's own runtimes, which no field names.
	isRuntime bool
}

// findProgram looks for the command of a request, and fails unless it can be started.
func findProgram(req *agentpb.LoadRequest, environ []string) (*program, error) {
	if environ == nil {
		environ = os.Environ()
	}
	p := &program{
		args: req.GetCommand(), env: slices.Concat(environ, req.GetEnv()), dir: req.GetWorkingDir(), root: req.GetCommandRoot(),
		place: "on the worker's machine", field: "spec.command",
		isRuntime: req.GetServer().GetHttp().GetLoader() == agentpb.Loader_LOADER_OWN,
	}
	if req.GetBuild() {
		p.field = "spec.build.command"
	}
	if len(p.args) == 0 {
		return nil, p.withFix(errors.New("the function has no command"), "set "+p.field)
	}
	if req.GetImage() != "" {
		p.place, p.memory = "in image "+req.GetImage(), watchMemory()
	}
	err := cmp.Or(p.checkDir(), p.checkRoot(p.resolve(p.args[0])))
	if err != nil {
		return nil, err
	}
	if p.path, err = p.lookPath(p.args[0]); err != nil {
		return nil, err
	}
	p.files = []string{p.path}
	for _, arg := range p.args[1:] {
		if info, err := os.Stat(p.resolve(arg)); err == nil && info.Mode().IsRegular() {
			p.files = append(p.files, p.resolve(arg))
		}
	}
	return p, nil
}

// withFix adds to the cause of a failure what to do about it. A runtime has one fix for all, as its user chose no command.
func (p *program) withFix(cause error, fix string) error {
	if p.isRuntime {
		fix = "install it there, or run the function in an image that has it"
	}
	return fmt.Errorf("%w; %s", cause, fix)
}

func (p *program) checkDir() error {
	if info, err := os.Stat(p.dir); p.dir != "" && (err != nil || !info.IsDir()) {
		return p.withFix(fmt.Errorf("there is no folder %q %s", p.dir, p.place), "create it or correct spec.workingDir")
	}
	return nil
}

func (p *program) checkRoot(path string) error {
	if p.root == "" {
		return nil
	}
	root, rootErr := filepath.EvalSymlinks(p.root)
	target, err := filepath.EvalSymlinks(path)
	if err = cmp.Or(rootErr, err); err != nil {
		return p.withFix(fmt.Errorf("cannot find the program %q %s: %w", path, p.place, err), "put it there, or correct its path")
	}
	if inside, err := filepath.Rel(root, target); err != nil || !filepath.IsLocal(inside) {
		return p.withFix(fmt.Errorf("the program %q %s leads out of the folder %s", path, p.place, p.root), "put the file itself there")
	}
	return nil
}

// explainStart says why a process did not start. The kernel has one error for a missing folder, program
// and interpreter.
func (p *program) explainStart(err error) error {
	switch {
	case errors.Is(err, syscall.ENOEXEC):
		return p.withFix(fmt.Errorf("command %q %s is not a program for this machine", p.path, p.place),
			"rebuild it, or begin a script with a #! line")
	case errors.Is(err, syscall.ENOENT):
		_, noProgram := p.lookPath(p.path)
		noInterpreter := p.withFix(fmt.Errorf("command %q %s cannot start, as its interpreter is missing", p.path, p.place),
			"check its #! line, which must not end in a carriage return, or link it statically")
		return cmp.Or(p.checkDir(), noProgram, noInterpreter)
	}
	return fmt.Errorf("cannot start command %q: %w", p.path, err)
}

func (p *program) resolve(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	abs, _ := filepath.Abs(filepath.Join(p.dir, path))
	return abs
}

// lookPath searches the function's own PATH, which need not be the agent's.
func (p *program) lookPath(name string) (string, error) {
	if strings.Contains(name, "/") {
		return p.checkExecutable(name)
	}
	var dirs string
	for _, variable := range p.env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			dirs = value
		}
	}
	for _, dir := range filepath.SplitList(dirs) {
		if path, err := exec.LookPath(p.resolve(filepath.Join(dir, name))); err == nil {
			return path, nil
		}
	}
	if strings.Contains(name, " ") {
		return "", p.withFix(fmt.Errorf("command %q not found %s", name, p.place), "give each word as an item of its own in "+p.field)
	}
	return "", p.withFix(fmt.Errorf("command %q not found on the PATH %s", name, p.place), "install it or correct "+p.field)
}

// checkExecutable returns the absolute path of a command that is given by its path.
func (p *program) checkExecutable(name string) (string, error) {
	path := p.resolve(name)
	switch _, err := exec.LookPath(path); {
	case errors.Is(err, fs.ErrNotExist) && strings.Contains(name, " "):
		return "", p.withFix(fmt.Errorf("command %q not found %s", path, p.place), "build it, or give each word as an item of its own in "+p.field)
	case errors.Is(err, fs.ErrNotExist):
		return "", p.withFix(fmt.Errorf("command %q not found %s", path, p.place), "build it or correct "+p.field)
	case err != nil && p.root != "":
		return "", p.withFix(fmt.Errorf("the program %q is not an executable file %s", name, p.place), "run chmod +x on it, or correct its path")
	case err != nil:
		return "", p.withFix(fmt.Errorf("command %q is not an executable file for user %d %s", path, os.Getuid(), p.place),
			"run chmod +x on it or correct "+p.field)
	}
	return path, nil
}

// version tells one edit or build of the program's files from another.
type version []fs.FileInfo

func (p *program) version() version {
	v := make(version, 0, len(p.files))
	for _, file := range p.files {
		if info, err := os.Stat(file); err == nil {
			v = append(v, info)
		}
	}
	return v
}

func (v version) equal(w version) bool {
	return slices.EqualFunc(v, w, func(a, b fs.FileInfo) bool {
		return os.SameFile(a, b) && a.ModTime().Equal(b.ModTime()) && a.Size() == b.Size()
	})
}

// shebangBytes is as much of a script's first line as Linux reads.
const shebangBytes = 256

// CheckCommand looks for a command as an agent would, and for a script's interpreter. It starts nothing.
func CheckCommand(req *agentpb.LoadRequest, environ []string) error {
	p, err := findProgram(req, environ)
	if err != nil {
		return err
	}
	file, err := os.Open(p.resolve(p.path))
	if err != nil {
		return nil // a binary runs without being read
	}
	defer func() { _ = file.Close() }()
	start, _ := io.ReadAll(io.LimitReader(file, shebangBytes))
	line, _, _ := strings.Cut(string(start), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	// To the kernel, a carriage return is part of a word.
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	if !isScript || len(words) == 0 {
		return nil
	}
	interpreter := words[0]
	if filepath.Base(interpreter) == "env" && len(words) == 2 {
		interpreter = words[1]
	}
	if _, err := p.lookPath(interpreter); err != nil {
		return p.withFix(fmt.Errorf("command %q needs the interpreter %q, which is missing", p.path, interpreter),
			"install it, or correct the #! line, which must not end in a carriage return")
	}
	return nil
}

// markOutOfMemory changes the ending of a failed run if the pod's count of kills for memory has risen above kills.
func (p *program) markOutOfMemory(resp *agentpb.CallResponse, kills int64) *agentpb.CallResponse {
	if resp.GetEnding() == agentpb.Ending_ENDING_EXITED && resp.GetExitCode() != 0 && p.memory.kills() > kills {
		resp.Ending = agentpb.Ending_ENDING_OUT_OF_MEMORY
	}
	return resp
}
