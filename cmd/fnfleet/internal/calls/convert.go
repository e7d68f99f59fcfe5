package calls

import (
	"bytes"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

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
					return cmdline.Usagef("%s cannot be converted, as what it means depends on the fleet's flags; leave it out, and apply it as it is", nameOf(object))
				}
			}
			_, err = c.App.Writer.Write(bytes.Join(documents, []byte("---\n")))
			return err
		},
	}
}
