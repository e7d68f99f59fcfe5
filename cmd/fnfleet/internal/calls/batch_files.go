package calls

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// planFiles checks a batch's paths before any is submitted. A file that is named twice counts once.
func planFiles(paths []string, outputDir string) ([]*file, error) {
	if slices.Contains(paths, "-") {
		if len(paths) > 1 || outputDir != "" {
			return nil, errors.New("standard input cannot be one of several inputs, and has no name for --output-dir; name files")
		}
		return []*file{{path: "-"}}, nil
	}
	var files []*file
	inputs := map[string]bool{}
	for _, path := range paths {
		absolute, err := filepath.Abs(path)
		if err == nil {
			_, err = os.Stat(path)
		}
		if err != nil {
			return nil, fmt.Errorf("%w; nothing was submitted, so correct the path", err)
		}
		if !inputs[absolute] {
			inputs[absolute], files = true, append(files, &file{path: path, absolute: absolute})
		}
	}
	if outputDir == "" {
		return files, nil
	}
	return files, planOutputs(files, outputDir)
}

// planOutputs keeps as much of the inputs' paths as tells them apart.
func planOutputs(files []*file, dir string) error {
	root := filepath.Dir(files[0].absolute)
	for _, f := range files {
		for below, _ := filepath.Rel(root, f.absolute); !filepath.IsLocal(below); below, _ = filepath.Rel(root, f.absolute) {
			root = filepath.Dir(root)
		}
	}
	for _, f := range files {
		below, _ := filepath.Rel(root, f.absolute) // both are absolute
		f.output = filepath.Join(dir, below)
		input, _ := os.Stat(f.path)
		if output, err := os.Stat(f.output); err == nil && os.SameFile(input, output) {
			return fmt.Errorf("the output of %s would replace it; name another --output-dir", f.path)
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil { //nolint:gosec // as the user's umask has it
		return fmt.Errorf("%w; correct --output-dir", err)
	}
	return nil
}

// writeOutput leaves no part of an output under its name, if the batch is cut short.
func writeOutput(path string, output []byte) error {
	staged := filepath.Join(filepath.Dir(path), ".fnfleet-"+rand.Text())
	defer func() { _ = os.Remove(staged) }()
	err := os.MkdirAll(filepath.Dir(path), 0o777) //nolint:gosec // as the user's umask has it
	if err == nil {
		err = os.WriteFile(staged, output, 0o666) //nolint:gosec // the same
	}
	if err == nil {
		err = os.Rename(staged, path)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w; mend that, or name another --output-dir", path, cmp.Or(errors.Unwrap(err), err))
	}
	return nil
}
