package calls

import (
	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
)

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
		Description: cmdline.Help("", "fnfleet delete shout", "fnfleet delete -f functions.yaml"),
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
