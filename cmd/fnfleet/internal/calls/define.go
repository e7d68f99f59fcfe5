package calls

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func noWaitFlag(to *bool) cli.Flag {
	return cmdline.Bool("no-wait", to, "do not wait until source is built and takes calls")
}

func applyCommand() *cli.Command {
	var (
		path   string
		noWait bool
	)
	r := newRemote()
	return &cli.Command{
		Name:        "apply",
		Category:    cmdline.DefineFunctions,
		Usage:       "define functions, or change them",
		Description: cmdline.Help("It also takes the YAML of Porch, Kyma and Fission.", "fnfleet apply -f functions.yaml"),
		Flags:       r.flags(filenameFlag(&path), noWaitFlag(&noWait)),
		Action: func(c *cli.Context) error {
			if path == "" || c.Args().Present() {
				return cmdline.Usagef("name the definitions with one -f").WithFix("usage: fnfleet apply -f PATH")
			}
			objects, err := readDefinitions(c, path)
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error { return r.apply(c, fleet, objects, !noWait) })
		},
	}
}

// apply defines the objects' functions. It uploads all their sources first, so that a failed upload changes no function.
func (r *remote) apply(c *cli.Context, fleet *client.Client, objects []definition.Object, wait bool) (err error) {
	changed := r.changes(c)
	defer func() { err = changed.end(err) }()
	for _, object := range objects {
		printNotes(c, object)
		if f, ok := object.Value.(*v1alpha1.Function); ok {
			if err := upload(c, fleet, f); err != nil {
				return err
			}
		}
	}
	var building []*fnfleetv1.Function
	for _, object := range definition.StepsFirst(objects) {
		if len(object.Functions) == 0 {
			continue
		}
		manifest, err := json.Marshal(object.Value)
		if err != nil {
			return err
		}
		resp, err := fleet.API().ApplyFunction(c.Context, &fnfleetv1.ApplyFunctionRequest{Manifest: string(manifest)})
		if err != nil {
			return err
		}
		changed.add(named{nameOf(object)}, "function %s applied", nameOf(object))
		if f := resp.GetFunction(); f.GetBuild() != nil {
			building = append(building, f)
		} else if cause := f.GetStartError(); cause != nil {
			cmdline.Notef(c, "warning: it cannot run yet: %s", cause.GetMessage())
		} else {
			changed.printRelease(f.GetName(), f.GetRelease())
		}
	}
	if !wait || len(building) == 0 {
		return nil
	}
	return awaitReleases(c, fleet, building, changed)
}

func printNotes(c *cli.Context, object definition.Object) {
	for _, note := range object.Notes {
		cmdline.Notef(c, "note: %s", note)
	}
}

func deleteCommand() *cli.Command {
	var (
		path  string
		force bool
	)
	r := newRemote()
	return &cli.Command{
		Name:        "delete",
		Category:    cmdline.DefineFunctions,
		Usage:       "delete functions; jobs that were accepted still run",
		ArgsUsage:   "FUNCTION... | -f PATH",
		Description: cmdline.Help("To delete jobs, use fnfleet delete-job.", "fnfleet delete shout", "fnfleet delete -f functions.yaml"),
		Flags:       r.flags(filenameFlag(&path), cmdline.Bool("force", &force, "also delete a function that came from --config")),
		Action: func(c *cli.Context) error {
			names := c.Args().Slice()
			if path != "" {
				objects, err := readDefinitions(c, path)
				if err != nil {
					return err
				}
				for _, object := range objects {
					if len(object.Functions) > 0 {
						names = append(names, nameOf(object))
					}
				}
			}
			if _, err := cmdline.Arguments(c, names, 1, len(names)); err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				changed := r.changes(c)
				for _, name := range names {
					if _, err := fleet.API().DeleteFunction(c.Context, &fnfleetv1.DeleteFunctionRequest{Name: name, Force: force}); err != nil {
						return changed.end(err)
					}
					changed.add(named{name}, "function %s deleted", name)
				}
				return changed.end(nil)
			})
		},
	}
}

func pauseCommand() *cli.Command {
	return pauseOrResumeCommand("pause", "paused", "keep functions' jobs from starting",
		"Jobs are still accepted, and wait until fnfleet resume or their deadline. Those that run finish.",
		func(ctx context.Context, api fnfleetv1.JobsClient, name string) (view.Paused, error) {
			resp, err := api.Pause(ctx, &fnfleetv1.PauseRequest{Function: name})
			return view.PausedOf(resp), err
		})
}

func resumeCommand() *cli.Command {
	return pauseOrResumeCommand("resume", "resumed", "let paused functions' jobs start again", "",
		func(ctx context.Context, api fnfleetv1.JobsClient, name string) (view.Paused, error) {
			resp, err := api.Resume(ctx, &fnfleetv1.ResumeRequest{Function: name})
			return view.ResumedOf(resp), err
		})
}

// pauseOrResumeCommand returns the command pause or resume. done is its past tense.
func pauseOrResumeCommand(
	name, done, usage, help string, set func(context.Context, fnfleetv1.JobsClient, string) (view.Paused, error),
) *cli.Command {
	r := newRemote()
	return &cli.Command{
		Name:        name,
		Category:    cmdline.DefineFunctions,
		Usage:       usage,
		ArgsUsage:   "FUNCTION...",
		Description: cmdline.Help(help, "fnfleet "+name+" shout"),
		Flags:       r.flags(),
		Action: r.action(1, math.MaxInt, func(c *cli.Context, fleet *client.Client, functions []string) error {
			changed := r.changes(c)
			for _, function := range functions {
				now, err := set(c.Context, fleet.API(), function)
				if err != nil {
					return changed.end(err)
				}
				changed.add(now, "function %s %s", now.Function, done)
			}
			return changed.end(nil)
		}),
	}
}

func convertCommand() *cli.Command {
	var path string
	return &cli.Command{
		Name:        "convert",
		Category:    cmdline.DefineFunctions,
		Usage:       "print Kyma's or Fission's definitions as the fleet's own",
		ArgsUsage:   "-f PATH [PATH...]",
		Description: cmdline.Help("What is not honoured is named on standard error.", "fnfleet convert -f specs > functions.yaml"),
		Flags:       []cli.Flag{filenameFlag(&path)},
		Action: func(c *cli.Context) error {
			paths := c.Args().Slice()
			if path != "" {
				paths = append([]string{path}, paths...)
			}
			if _, err := cmdline.Arguments(c, paths, 1, len(paths)); err != nil {
				return err
			}
			objects, err := readDefinitions(c, paths...)
			if err != nil {
				return err
			}
			var documents [][]byte
			for _, object := range objects {
				printNotes(c, object)
				if f, ok := object.Value.(*v1alpha1.Function); ok {
					document, err := definition.Encode(f)
					if err != nil {
						return err
					}
					documents = append(documents, document)
				} else if len(object.Functions) > 0 {
					return cmdline.Usagef("%s cannot be converted, as what it means depends on the fleet's flags", nameOf(object)).
						WithFix("leave it out, and apply it as it is")
				}
			}
			_, err = c.App.Writer.Write(bytes.Join(documents, []byte("---\n")))
			return err
		},
	}
}

func filenameFlag(to *string) cli.Flag {
	return cmdline.Text("filename", to, "the definitions in `PATH`: a YAML file, a folder of them, or - for standard input", "f")
}

// readDefinitions reads and checks every definition at paths, so that a command acts on none if one is invalid.
func readDefinitions(c *cli.Context, paths ...string) ([]definition.Object, error) {
	var files []definition.File
	for _, path := range paths {
		read, err := readFiles(c, path)
		if err != nil {
			return nil, cmdline.Usage(err)
		}
		files = append(files, read...)
	}
	// What a FunctionConfig means depends on flags, so the server translates it again with its own.
	objects, err := fleet.Formats(functionconfig.DefaultRunner()).ParseFiles(files)
	switch named := strings.Join(paths, " with "); {
	case err != nil:
		return nil, cmdline.Usage(err)
	case len(objects) == 0:
		return nil, cmdline.Usagef("%s defines no function", named).WithFix("check the path")
	case len(definition.FunctionsOf(objects)) == 0:
		return nil, cmdline.Usagef("%s defines no function, and the fleet stores no %s", named, objects[0].Kind).
			WithFix("give it in the same command as the Functions that go with it")
	}
	return objects, nil
}

func readFiles(c *cli.Context, path string) ([]definition.File, error) {
	if path != "-" {
		return definition.Read(path)
	}
	content, err := readStdin(c)
	return []definition.File{{Path: definition.StandardInput, Content: string(content)}}, err
}

// nameOf names an object as the server does when it deletes one.
func nameOf(object definition.Object) string {
	if object.Kind == v1alpha1.FunctionKind {
		return object.Name
	}
	return object.Kind + "/" + object.Name
}

// changes reports the functions that a command changes: a line as each is done, or with -o json one object at the end.
type changes struct {
	c      *cli.Context
	output *cmdline.Output

	Functions []any `json:"functions"`
}

// named is the JSON of a change that has nothing but the function's name.
type named struct {
	Function string `json:"function"`
}

func (r *remote) changes(c *cli.Context) *changes { return &changes{c: c, output: &r.output} }

func (ch *changes) add(value any, format string, args ...any) {
	ch.Functions = append(ch.Functions, value)
	ch.printf(format, args...)
}

func (ch *changes) printf(format string, args ...any) {
	if !ch.output.IsJSON() {
		_, _ = fmt.Fprintln(ch.c.App.Writer, cmdline.OneLine(fmt.Sprintf(format, args...)))
	}
}

// printRelease says so if a function's newest revision does not take all its new jobs.
func (ch *changes) printRelease(name string, release *fnfleetv1.Release) {
	if release.GetMessage() != "" {
		ch.printf("function %s: %s", name, release.GetMessage())
	}
}

// end prints the JSON of what was changed, even if err cut the command short, and returns err.
func (ch *changes) end(err error) error {
	if len(ch.Functions) == 0 {
		return err
	}
	return cmp.Or(err, ch.output.Show(ch.c, ch))
}
