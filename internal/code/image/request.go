package image

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/google/go-containerregistry/pkg/authn"
)

// Request asks what a reference means.
type Request struct {
	Ref      Reference // qualified
	Platform string    // such as linux/amd64 or linux/arm/v7
	Scope    string    // names the credentials; requests share a pin only within one scope
	// Keychains may be nil. It is called only when a registry is asked, also in the background after the
	// request has ended. Each that has an entry is tried in turn, and then the Docker config.
	Keychains func(context.Context) ([]authn.Keychain, error)
}

// hash covers what requests must have in common to share a pin.
func (r Request) hash() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{r.Ref.Repository, r.Ref.Tag, r.Ref.Range, r.Ref.Digest, r.Platform, r.Scope}))
	return hex.EncodeToString(sum[:16])
}

// at returns the request for one tag of a range.
func (r Request) at(tag string) Request {
	r.Ref = Reference{Repository: r.Ref.Repository, Tag: tag}
	return r
}
