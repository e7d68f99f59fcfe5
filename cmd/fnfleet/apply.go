package main

import (
	"encoding/json"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

func applyCommand() *cli.Command {
	var path string
	r := newRemote()
	return &cli.Command{
		Name:        "apply",
		Category:    "Define functions",
		Usage:       "define functions, or change them",
		Description: "Example: fnfleet apply -f functions.yaml",
		Flags:       []cli.Flag{filenameFlag(&path), r.serverFlag()},
		Action: func(c *cli.Context) error {
			if path == "" || c.Args().Present() {
				return usagef("name the definitions with one -f; usage: fnfleet apply -f PATH")
			}
			objects, err := readDefinitions(c, path)
			if err != nil {
				return err
			}
			return r.call(func(fleet *client.Client) error {
				for _, object := range objects {
					manifest, err := json.Marshal(object.Value)
					if err != nil {
						return err
					}
					resp, err := fleet.API().ApplyFunction(c.Context, &fnfleetv1.ApplyFunctionRequest{Manifest: string(manifest)})
					if err != nil {
						return err
					}
					_, _ = fmt.Fprintf(c.App.Writer, "function %s applied\n", nameOf(object))
					if cause := resp.GetFunction().GetStartError(); cause != nil {
						_, _ = fmt.Fprintln(c.App.ErrWriter, "warning: it cannot run yet:", oneLine(cause.GetMessage()))
					}
				}
				return nil
			})
		},
	}
}
