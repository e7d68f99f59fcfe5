package cmdline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/server/access"
)

// CheckSecret reports whether a flag's value names a Secret, and fails if it does so wrongly.
func CheckSecret(flag, value string) (bool, error) {
	namespace, name, ok := fleet.SecretName(value)
	if ok && (len(validation.IsDNS1123Subdomain(name)) > 0 || namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0) {
		return true, Usagef("%s is %q; write secret:NAMESPACE/NAME in lower case, or a path", flag, value)
	}
	return ok, nil
}

// ReadTokenFile returns the token in a file.
func ReadTokenFile(path string) (string, error) {
	file, err := os.ReadFile(path) //nolint:gosec // the user names it
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return "", fmt.Errorf("%s: %w; name a file that holds a token", ShowPath(path), unreadable.Err)
	}
	token, err := access.ParseToken(file)
	if err != nil {
		return "", fmt.Errorf("what %s holds %w", path, err)
	}
	return token, nil
}

// ShowPath does not repeat a token that was given in place of a file.
func ShowPath(path string) string {
	if strings.Contains(path, access.TokenPrefix) {
		return access.Redact(path)
	}
	return path
}
