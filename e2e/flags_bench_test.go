//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// leastScale keeps a row from scoring a handful of jobs.
const leastScale = 0.01

var errNoBenchmark = errors.New("BENCH matches no benchmark; use Targets, Builtins, Crossplane, Memory, Overload or Recovery, " +
	"or a row such as Targets/no-op, which docs/performance.md lists")

// benchmarked says that a benchmark has started a fleet.
var benchmarked bool

// checkBenchFlags finds mistakes before a long run does. It names the flags as "make bench" has them.
func checkBenchFlags() error {
	var mistakes []error
	program := func(variable, path string) {
		if _, err := exec.LookPath(path); path != "" && err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s must be the path of a program: %w", variable, err))
		}
	}
	program("WRAPPER_SERVER", *stockWrapper)
	program("FUNCTION", *realFunction)
	program("SET_NAMESPACE", *realSetNamespace)
	program("COMPOSITION", *compositionFunction)
	if *realFunction == "" && *realConfig+*configFile != "" {
		mistakes = append(mistakes, errors.New("ARGS and FN_CONFIG are the config of FUNCTION; give that too"))
	}
	if _, err := os.Stat(*compositionRequest); *compositionFunction != "" && err != nil {
		mistakes = append(mistakes, fmt.Errorf("COMPOSITION needs a file as REQUEST: %w", err))
	}
	if _, err := os.Stat(filepath.Dir(*chartPath)); err != nil {
		mistakes = append(mistakes, fmt.Errorf("CHART must be in a folder that exists: %w", err))
	}
	if *scale < leastScale {
		mistakes = append(mistakes, fmt.Errorf("SCALE is %g; make it at least %g", *scale, leastScale))
	}
	return errors.Join(mistakes...)
}
