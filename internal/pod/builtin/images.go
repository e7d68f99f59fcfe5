package builtin

import (
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// catalogPrefixes are where kpt's catalog is and was published. Kptfiles may also leave the prefix out.
var catalogPrefixes = []string{"ghcr.io/kptdev/krm-functions-catalog/", "gcr.io/kpt-fn/", ""}

// ScriptImage is the image for a script that the bare name starlark [Declines].
const ScriptImage = "starlark:>=0.4 <0.6"

// StandInName returns the name by which [Lookup] finds a built-in function as it
// stands in for a tag of its image. With no tag, that is its bare name.
func StandInName(name, tag string) string {
	if tag == "" {
		return name
	}
	return name + ":" + tag
}

// Tags returns the tags of the catalog's image that the named built-in function can stand in for, sorted.
func Tags(name string) []string {
	var tags []string
	for key := range funcs {
		if tag, ok := strings.CutPrefix(key, name+":"); ok {
			tags = append(tags, tag)
		}
	}
	slices.Sort(tags)
	return tags
}

// Images returns the images that the named built-in function stands in for.
func Images(name string) []v1alpha1.ImageMatch {
	var matches []v1alpha1.ImageMatch
	for _, prefix := range catalogPrefixes {
		for _, tag := range Tags(name) {
			matches = append(matches, v1alpha1.ImageMatch{Image: prefix + name, Tag: tag})
		}
	}
	return matches
}
