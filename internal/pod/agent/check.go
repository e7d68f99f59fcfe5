package agent

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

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
		return fmt.Errorf("command %q needs the interpreter %q, which is missing; install it, or correct the #! line, which must not end in a carriage return", p.path, interpreter)
	}
	return nil
}
