package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/definition"
	"github.com/fnfleet/fnfleet/internal/fleet"
	"github.com/fnfleet/fnfleet/internal/functionconfig"
)

func filenameFlag(to *string) cli.Flag {
	return textFlag("filename", to, "the definitions in `PATH`: a YAML file, a folder of them, or - for standard input", "f")
}

// readDefinitions checks them all, so that a command acts on none if one is invalid.
func readDefinitions(c *cli.Context, paths ...string) ([]definition.Object, error) {
	var files []definition.File
	for _, path := range paths {
		read, err := readFiles(c, path)
		if err != nil {
			return nil, usage(err)
		}
		files = append(files, read...)
	}
	// What a FunctionConfig means depends on flags, so the server translates it again with its own.
	objects, err := fleet.Formats(functionconfig.DefaultRunner()).ParseFiles(files)
	switch named := strings.Join(paths, " with "); {
	case err != nil:
		return nil, usage(err)
	case len(objects) == 0:
		return nil, usagef("%s defines no function; check the path", named)
	case len(definition.FunctionsOf(objects)) == 0:
		return nil, usagef("%s defines no function, and the fleet stores no %s; give it in the same command as the Functions that go with it", named, objects[0].Kind)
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

func deleteCommand() *cli.Command {
	var (
		path  string
		force bool
	)
	r := newRemote()
	return &cli.Command{
		Name:      "delete",
		Category:  "Define functions",
		Usage:     "delete functions; jobs that were accepted still run",
		ArgsUsage: "NAME... | -f PATH",
		Flags:     r.serverFlags(filenameFlag(&path), boolFlag("force", &force, "also delete a function that came from --config")),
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
			if _, err := arguments(c, names, 1, len(names)); err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				for _, name := range names {
					if _, err := fleet.API().DeleteFunction(c.Context, &fnfleetv1.DeleteFunctionRequest{Name: name, Force: force}); err != nil {
						return err
					}
					_, _ = fmt.Fprintf(c.App.Writer, "function %s deleted\n", name)
				}
				return nil
			})
		},
	}
}
