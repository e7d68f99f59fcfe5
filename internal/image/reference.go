// Package image reads container image references.
package image

import (
	_ "crypto/sha256" // digests can be parsed only if their hash is linked
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// ErrMalformed means that a text is not an image reference.
var ErrMalformed = errors.New("not an image reference")

// Reference is an image reference in parts, with no default filled in.
type Reference struct {
	Repository, Tag, Digest string
}

// Parse reads REPOSITORY[:TAG][@DIGEST].
func Parse(text string) (Reference, error) {
	opts := []name.Option{name.WithDefaultRegistry(""), name.WithDefaultTag("")}
	tagged, digest, pinned := strings.Cut(text, "@")
	tag, err := name.NewTag(tagged, opts...)
	if err == nil && pinned {
		_, err = name.NewDigest(text, opts...)
	}
	// The library lets empty parts through, and takes the start of a relative path for a registry.
	if err != nil || strings.HasSuffix(tagged, ":") || strings.Contains("/"+tag.Context().Name()+"/", "//") || strings.IndexAny(text, "./") == 0 {
		return Reference{}, fmt.Errorf("%q is %w", text, ErrMalformed)
	}
	return Reference{Repository: tag.Context().Name(), Tag: tag.TagStr(), Digest: digest}, nil
}
