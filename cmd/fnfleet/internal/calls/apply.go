package calls

import (
	"encoding/json"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/function/definition"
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
				return cmdline.Usagef("name the definitions with one -f; usage: fnfleet apply -f PATH")
			}
			objects, err := readDefinitions(c, path)
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error { return r.apply(c, fleet, objects, !noWait) })
		},
	}
}

// apply changes no function unless all their folders could be sent.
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
	for _, object := range objects {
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
