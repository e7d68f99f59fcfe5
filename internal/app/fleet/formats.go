package fleet

import (
	"maps"

	"github.com/fnfleet/fnfleet/internal/convert/fission"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/convert/kyma"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// Formats returns every kind of object that may stand beside Functions: Porch's, Kyma's and Fission's.
func Formats(runner *functionconfig.Runner) definition.Formats {
	formats := runner.Formats()
	maps.Copy(formats, kyma.Formats())
	maps.Copy(formats, fission.Formats())
	return formats
}
