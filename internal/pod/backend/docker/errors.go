package docker

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/moby/moby/client"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// connectFailures recognises why the client could not connect. It keeps only the text of these causes.
var connectFailures = []struct {
	text       *regexp.Regexp
	cause, fix string // cause has a place for the engine's address
}{
	{
		regexp.MustCompile(`permission denied`),
		"no permission to use the Docker engine at %s", "run as a member of the socket's group, usually docker",
	},
	{
		regexp.MustCompile(`(?s)daemon.*running|running.*daemon`),
		"the Docker engine at %s is not running", "start it, or name another with DOCKER_HOST",
	},
}

// unreachable explains why the engine did not answer a request that cannot be wrong.
func (b *Backend) unreachable(err error) error {
	host := b.engine.DaemonHost()
	for _, known := range connectFailures {
		if client.IsErrConnectionFailed(err) && known.text.MatchString(err.Error()) {
			return problem.Errorf(problem.Unknown, known.cause, host).WithFix("%s", known.fix)
		}
	}
	return problem.Errorf(problem.Unknown, "cannot use the Docker engine at %s: %s", host, causeOf(err)).
		WithFix("check that DOCKER_HOST names a running engine, of version 20.10 or later")
}

// failed explains why the engine did not do something.
func (b *Backend) failed(action string, err error) error {
	if client.IsErrConnectionFailed(err) {
		return b.unreachable(err)
	}
	return fmt.Errorf("cannot %s: %w", action, err)
}

// causeOf returns the engine's own words, on one line.
func causeOf(err error) string {
	return strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "Error response from daemon: ")), " ")
}
