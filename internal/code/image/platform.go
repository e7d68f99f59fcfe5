package image

import (
	"cmp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// choose returns the entry of an index that a runtime on want would take, or else the platforms that it has.
func choose(entries []v1.Descriptor, want v1.Platform) (best *v1.Descriptor, others []string) {
	var unlabelled *v1.Descriptor
	for _, entry := range entries {
		switch has := entry.Platform; {
		case entry.Annotations["vnd.docker.reference.type"] == "attestation-manifest", has != nil && has.OS == "unknown":
		case has == nil: // a nested index, or an image whose config will tell
			unlabelled = cmp.Or(unlabelled, &entry)
		case has.OS == want.OS && has.Architecture == want.Architecture && variant(*has) <= variant(want):
			// A processor also runs what is built for its forerunners.
			if best == nil || variant(*has) > variant(*best.Platform) {
				best = &entry
			}
		default:
			others = append(others, platformName(*has))
		}
	}
	if len(others) == 0 {
		best = cmp.Or(best, unlabelled)
	}
	slices.Sort(others)
	return best, slices.Compact(others)
}

// usualVariants are what an architecture means when it names no variant.
var usualVariants = map[string]string{"amd64": "v1", "arm": "v7", "arm64": "v8"}

func variant(p v1.Platform) string {
	return strings.TrimPrefix(cmp.Or(p.Variant, usualVariants[p.Architecture]), "v")
}

func platformName(p v1.Platform) string {
	return strings.TrimSuffix(p.OS+"/"+p.Architecture+"/"+p.Variant, "/")
}
