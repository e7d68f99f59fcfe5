package calls

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/urfave/cli/v2"
	"golang.org/x/sync/errgroup"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/roles"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
	"github.com/fnfleet/fnfleet/internal/protocol/render"
)

// The values of render's --output that are no folder.
const (
	outputList      = "stdout"
	outputDocuments = "unwrap"
)

// renderFlags holds the flags of "fnfleet render".
type renderFlags struct {
	allowExec, dryRun, check bool
	output                   string
	results                  resultsDir
	parallel                 int
	timeout                  time.Duration
	server                   remote
	private                  *roles.Private
}

func renderCommand() *cli.Command {
	r := &renderFlags{parallel: 16, private: roles.NewPrivate()}
	return &cli.Command{
		Name:      "render",
		Category:  cmdline.RunFunctions,
		Usage:     "run the pipelines of kpt packages",
		ArgsUsage: "[DIR...]",
		Description: cmdline.Help("It does what kpt fn render does, for each DIR or the working folder. Packages and subpackages run side\n"+
			"by side, and files change only if all succeed.\n\n"+
			"With no --server, a private fleet runs for this command: it has the built-in functions, and with\n"+
			"--backend docker any image. An exec function always runs on this machine.",
			"fnfleet render ./package", "fnfleet render --dry-run ./package", "fnfleet render --check --server 127.0.0.1:9445 packages/*"),
		Flags: slices.Concat([]cli.Flag{
			cmdline.Bool("allow-exec", &r.allowExec, "run the programs that the Kptfiles name with exec"),
			cmdline.Bool("dry-run", &r.dryRun, "change no file, and print a diff"),
			cmdline.Bool("check", &r.check, "change no file, and exit with 1 if one would change"),
			cmdline.Text("output", &r.output,
				"change no file, and send the resources to `PLACE`: stdout as a ResourceList, unwrap as YAML documents, or a new folder", "o"),
			r.results.flag(),
			cmdline.Count("parallel", &r.parallel, "run at most `N` functions at once"),
			cmdline.Duration("timeout", &r.timeout, 0, "bound each function to `DURATION` (default: the function's)"),
		}, r.server.serverFlags(), r.private.Flags),
		Action: r.run,
	}
}

func (r *renderFlags) run(c *cli.Context) error {
	dirs, err := r.checkArguments(c)
	if err != nil {
		return err
	}
	trees := make([]*render.Tree, len(dirs))
	errs := r.forEach(len(dirs), func(i int) (err error) {
		trees[i], err = render.Load(dirs[i], r.allowExec)
		return cmdline.Usage(err)
	})
	if err := cmp.Or(worstOf(c, errs), r.results.create()); err != nil {
		return err
	}
	for _, tree := range trees {
		for _, warning := range tree.Warnings {
			cmdline.Notef(c, "Warning: %s", warning)
		}
	}

	steps := newStepRunner(c, r, trees)
	var failure error
	err = steps.withFleets(func() {
		errs = r.forEach(len(trees), func(i int) error { return trees[i].Run(c.Context, steps) })
		failure = steps.finish(errs)
	})
	if err := cmp.Or(err, r.results.write(steps.results(), failure)); err != nil {
		return err
	}
	switch {
	case failure != nil:
		return r.fail(c, trees, errs, failure)
	case r.output != "":
		return r.export(c, trees[0].Draft)
	case r.dryRun || r.check:
		return r.compare(c, trees)
	}
	return r.write(c, trees)
}

// checkArguments returns the folders to render, each once.
func (r *renderFlags) checkArguments(c *cli.Context) ([]string, error) {
	dirs, rest := cmdline.SplitAtDashes(c)
	if dirs = slices.Concat(dirs, rest); len(dirs) == 0 {
		dirs = []string{"."}
	}
	// These are the formats of other commands' --output, and FNFLEET_OUTPUT may be set for those.
	if slices.Contains([]string{"json", "text", "yaml"}, r.output) {
		if cmdline.Typed(c, "output") || cmdline.Typed(c, "o") {
			return nil, cmdline.Usagef("--output is %q", r.output).WithFix("write stdout or unwrap, or ./%s for a folder", r.output)
		}
		r.output = ""
	}
	dirs, err := distinctFolders(dirs)
	switch {
	case err != nil || r.output == "":
		return dirs, err
	case r.dryRun || r.check:
		return nil, cmdline.Usagef("--output is given with --dry-run or --check").WithFix("use one of them")
	case len(dirs) > 1:
		return nil, cmdline.Usagef("--output takes one package, not %d", len(dirs)).WithFix("render each by itself")
	case r.output == outputList || r.output == outputDocuments:
		return dirs, nil
	}
	if _, err := os.Lstat(r.output); !errors.Is(err, fs.ErrNotExist) {
		return nil, cmdline.Usagef("--output is %q, which exists", r.output).WithFix("remove it, or name a new folder")
	}
	return dirs, nil
}

// distinctFolders drops a folder that is named again, and refuses one inside another: both would write the same files.
func distinctFolders(dirs []string) ([]string, error) {
	var distinct, paths []string
	given := make(map[string]string)
	for _, dir := range dirs {
		path, err := filepath.Abs(dir)
		if err == nil {
			path, err = filepath.EvalSymlinks(path)
		}
		if err != nil {
			distinct = append(distinct, dir) // reading it will say what is wrong
		} else if given[path] == "" {
			given[path], distinct, paths = dir, append(distinct, dir), append(paths, path)
		}
	}
	for _, path := range paths {
		for at := path; at != filepath.Dir(at); at = filepath.Dir(at) {
			if outer := given[filepath.Dir(at)]; outer != "" {
				return nil, cmdline.Usagef("%s is inside %s", given[path], outer).
					WithFix("name only one of them, as a package is rendered with its subpackages")
			}
		}
	}
	return distinct, nil
}

// forEach does work for n packages side by side, and returns the error of each.
func (r *renderFlags) forEach(n int, work func(i int) error) []error {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(r.parallel)
	for i := range n {
		group.Go(func() error { errs[i] = work(i); return nil })
	}
	_ = group.Wait() // errs has them
	return errs
}

// worstOf returns the first error with the highest exit code, or nil, and prints the others.
func worstOf(c *cli.Context, errs []error) error {
	worst := slices.MaxFunc(errs, func(a, b error) int { return problem.ExitCode(a) - problem.ExitCode(b) })
	for _, err := range errs {
		// A fleet that is out of reach, or an interruption, fails every package alike.
		if err != nil && err.Error() != worst.Error() && problem.ExitCode(err) != problem.ExitFleet {
			cmdline.Notef(c, "fnfleet: %v", err)
		}
	}
	return worst
}

// fail ends a command in which the packages with errs have failed. It writes only those that ask for it with kpt's annotation, and
// only if a function was at fault.
func (r *renderFlags) fail(c *cli.Context, trees []*render.Tree, errs []error, failure error) error {
	var saved []*render.Tree
	for i, tree := range trees {
		if tree.SaveOnFailure && problem.ExitCode(errs[i]) == problem.ExitFunction {
			saved = append(saved, tree)
		}
	}
	if len(saved) == 0 || r.dryRun || r.check || r.output != "" || c.Err() != nil {
		return fmt.Errorf("%w; no file was changed", failure)
	}
	cmdline.Notef(c, "Keeping what ran before the failure, as kpt.dev/save-on-render-failure asks.")
	if err := r.write(c, saved); err != nil {
		cmdline.Notef(c, "fnfleet: %v", err)
	}
	return failure
}

// write changes the files of the packages, once all of them are staged.
func (r *renderFlags) write(c *cli.Context, trees []*render.Tree) error {
	staged, changes := make([]*folder.Staged, len(trees)), make([][]folder.Change, len(trees))
	defer func() {
		for _, s := range staged {
			if s != nil {
				s.Close()
			}
		}
	}()
	err := worstOf(c, r.forEach(len(trees), func(i int) (err error) {
		staged[i], err = trees[i].Draft.Stage()
		return problem.Wrap(fnfleetv1.ReasonFunctionFailed, err)
	}))
	if err != nil {
		return err
	}
	errs := r.forEach(len(trees), func(i int) (err error) {
		changes[i], err = staged[i].Commit()
		return problem.Wrap(fnfleetv1.ReasonFunctionFailed, err)
	})
	for i, tree := range trees {
		printChanges(c, "", tree.Draft, changes[i])
	}
	if err = worstOf(c, errs); err == nil && len(slices.Concat(changes...)) == 0 {
		_, _ = fmt.Fprintln(c.App.Writer, "no file changed")
	}
	return err
}

func printChanges(c *cli.Context, prefix string, draft *folder.Draft, changes []folder.Change) {
	for _, change := range changes {
		_, _ = fmt.Fprintf(c.App.Writer, "%s%s %s\n", prefix, change.Kind, cmdline.OneLine(draft.Display(change.Path)))
	}
}

// compare says what would change, as a diff or as a list.
func (r *renderFlags) compare(c *cli.Context, trees []*render.Tree) error {
	stale := 0
	for _, tree := range trees {
		changes := tree.Draft.Changes()
		if stale += len(changes); !r.dryRun {
			printChanges(c, "would be ", tree.Draft, changes)
			continue
		}
		diff, err := tree.Draft.Diff()
		if err == nil {
			_, err = io.WriteString(c.App.Writer, diff)
		}
		if err != nil {
			return err
		}
	}
	switch {
	case stale == 0:
		cmdline.Notef(c, "No file would change.")
	case r.check:
		return problem.Errorf(fnfleetv1.ReasonFunctionFailed, "%s would change", counted(stale, "file", "files")).
			WithFix("render without --check, and commit the result")
	}
	return nil
}

// export sends the resources to --output.
func (r *renderFlags) export(c *cli.Context, draft *folder.Draft) (err error) {
	var text []byte
	switch r.output {
	case outputList:
		text, err = draft.ResourceList()
	case outputDocuments:
		text = draft.Documents()
	default:
		if err := draft.Export(r.output); err != nil {
			return cmdline.Usagef("--output: %w", err).WithFix("name a new folder that you may write to")
		}
	}
	if err == nil {
		_, err = c.App.Writer.Write(text)
	}
	return err
}
