package builtin

import "github.com/fnfleet/fnfleet/api/v1alpha1"

// releases holds, for each function, the versions of the kpt catalog's image of the same name that it stands in for.
var releases = map[string]struct{ versions, newest string }{
	"apply-replacements": {"~0.1", "v0.1.5"},
	"set-namespace":      {"~0.4", "v0.4.5"},
	"starlark":           {">=0.4 <0.6", "v0.5.5"},
}

// catalogPrefixes are where kpt's catalog is and was published. Kptfiles may also leave the prefix out.
var catalogPrefixes = []string{"ghcr.io/kptdev/krm-functions-catalog/", "gcr.io/kpt-fn/", ""}

// Images returns the images that the named built-in function stands in for.
func Images(name string) []v1alpha1.ImageMatch {
	var matches []v1alpha1.ImageMatch
	for _, prefix := range catalogPrefixes {
		matches = append(matches, v1alpha1.ImageMatch{Image: prefix + name, Versions: releases[name].versions})
	}
	return matches
}

// Versions returns the range of the releases that the named built-in function stands in for.
func Versions(name string) string { return releases[name].versions }

// Newest returns the tag of the latest release that the named built-in function stands in for.
func Newest(name string) string { return releases[name].newest }
