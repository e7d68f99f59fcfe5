package artifact

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// The places that are not repositories.
const (
	inFolder = "dir"
	inRedis  = "redis"
)

// reference pins a bundle, and says where it is.
type reference struct {
	place  string // inFolder, inRedis, or a repository, which has a slash
	digest v1.Hash
}

var referencePattern = regexp.MustCompile(`^(?:(dir|redis):|([^@]{1,512})@)sha256:([0-9a-f]{64})$`)

// Check fails with [ErrMalformed] unless ref has the form of a reference. Only [Store.Get] knows whether
// its place is the fleet's.
func Check(ref string) error {
	_, err := parse(ref)
	return err
}

// InFolder reports whether ref is to a folder, which can be lost while Redis and its references stay.
func InFolder(ref string) bool {
	parsed, _ := parse(ref)
	return parsed.place == inFolder
}

func parse(text string) (reference, error) {
	if parts := referencePattern.FindStringSubmatch(text); parts != nil {
		if parts[1] != "" {
			return reference{parts[1], fromHex(parts[3])}, nil
		}
		if repository, ok := image.FullRepository(parts[2]); ok {
			return reference{repository, fromHex(parts[3])}, nil
		}
	}
	return reference{}, problem.Errorf(ErrMalformed, "%.200q is not an artifact reference", text).
		WithFix("write HOST/PATH@sha256:HEX, dir:sha256:HEX or redis:sha256:HEX, as a function's status shows it")
}

func (r reference) String() string {
	if r.place == inFolder || r.place == inRedis {
		return r.place + ":" + r.digest.String()
	}
	return r.place + "@" + r.digest.String()
}

func (r reference) missing() error {
	return problem.Errorf(ErrNotFound, "artifact %s does not exist, or was removed", r).WithFix("deploy the function again")
}

func (r reference) damaged(how string) error {
	return problem.Errorf(ErrDamaged, "artifact %s %s", r, how).WithFix("deploy the function again")
}

// verify checks a part of the artifact.
func (r reference) verify(content []byte, want v1.Hash) error {
	if digestOf(content) != want {
		return r.damaged("does not match its digest")
	}
	return nil
}

func digestOf(content []byte) v1.Hash {
	sum := sha256.Sum256(content)
	return fromHex(hex.EncodeToString(sum[:]))
}

func fromHex(digits string) v1.Hash { return v1.Hash{Algorithm: "sha256", Hex: digits} }
