// Package version names this build. It does not compare versions.
package version

import "runtime/debug"

// stamped is set by "make dist".
var stamped string

// Get returns the release's name, or else what Go knows of the module: its tag or its commit.
func Get() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
