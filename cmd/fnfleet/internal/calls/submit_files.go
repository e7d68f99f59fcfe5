package calls

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// This file has the paths of a batch: which files it reads, and where their outputs go.

// planFiles checks a batch's paths before any is submitted. A file that is named twice counts once.
func planFiles(paths []string, outputDir string) ([]*file, error) {
	if slices.Contains(paths, "-") {
		if len(paths) > 1 || outputDir != "" {
			return nil, cmdline.Usagef("standard input cannot be one of several inputs, and has no name for --output-dir").
				WithFix("name files")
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
			return nil, problem.Errorf(problem.Unknown, "%w", err).WithFix("nothing was submitted, so correct the path")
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

// planOutputs gives each file an output path in dir: its own path, from the folder that holds all the files.
func planOutputs(files []*file, dir string) error {
	root := filepath.Dir(files[0].absolute)
	for _, f := range files {
		for !isInside(f.absolute, root) {
			root = filepath.Dir(root)
		}
	}
	for _, f := range files {
		below, _ := filepath.Rel(root, f.absolute) // both are absolute
		f.output = filepath.Join(dir, below)
		input, _ := os.Stat(f.path)
		if output, err := os.Stat(f.output); err == nil && os.SameFile(input, output) {
			return cmdline.Usagef("the output of %s would replace it", f.path).WithFix("name another --output-dir")
		}
	}
	if err := os.MkdirAll(dir, 0o777); err != nil { //nolint:gosec // as the user's umask has it
		return problem.Errorf(problem.Unknown, "%w", err).WithFix("correct --output-dir")
	}
	return nil
}

func isInside(path, dir string) bool {
	below, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(below)
}

// holdsOutput reports whether the file at path is the one that [writeOutput] wrote for a job. That it exists is not enough, as it may be
// the output for an earlier content of the input. Some file systems keep only whole seconds.
func holdsOutput(path string, job *fnfleetv1.Job) bool {
	info, err := os.Stat(path)
	finished := job.GetFinishedAt().AsTime()
	return err == nil && info.Size() == job.GetOutputSize() &&
		(info.ModTime().Equal(finished) || info.ModTime().Equal(finished.Truncate(time.Second)))
}

// writeOutput writes through a temporary file, so that an interrupted batch leaves no partial output under the final name. The file
// gets the time at which its job finished.
func writeOutput(path string, output io.Reader, finished time.Time) error {
	staged := filepath.Join(filepath.Dir(path), ".fnfleet-"+rand.Text())
	defer func() { _ = os.Remove(staged) }()
	err := os.MkdirAll(filepath.Dir(path), 0o777) //nolint:gosec // as the user's umask has it
	var file *os.File
	if err == nil {
		file, err = os.Create(staged) //nolint:gosec // the same
	}
	if err == nil {
		_, err = io.Copy(file, output)
		if err = cmp.Or(err, file.Close()); isStatus(err) {
			return err // the fault is the download's
		}
	}
	if err == nil {
		_ = os.Chtimes(staged, time.Time{}, finished) // without the time, a resumed batch only runs the job again
		err = os.Rename(staged, path)
	}
	if err != nil {
		return problem.Errorf(problem.Unknown, "cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err)).
			WithFix("fix that, or name another --output-dir")
	}
	return nil
}
