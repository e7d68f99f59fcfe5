package calls

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

func filenameFlag(to *string) cli.Flag {
	return cmdline.Text("filename", to, "the definitions in `PATH`: a YAML file, a folder of them, or - for standard input", "f")
}

// readDefinitions checks them all, so that a command acts on none if one is invalid.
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
		return nil, cmdline.Usagef("%s defines no function; check the path", named)
	case len(definition.FunctionsOf(objects)) == 0:
		return nil, cmdline.Usagef("%s defines no function, and the fleet stores no %s; give it in the same command as the Functions that go with it", named, objects[0].Kind)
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
