package docker

import (
	"fmt"
	"strings"

	"github.com/moby/moby/client"
)

// unreachable explains why the engine did not answer a request that cannot be wrong.
func (b *Backend) unreachable(err error) error {
	host, text := b.engine.DaemonHost(), err.Error()
	switch failed := client.IsErrConnectionFailed(err); { // the client keeps only the text of most causes
	case failed && strings.Contains(text, "permission denied"):
		return fmt.Errorf("no permission to use the Docker engine at %s; run as a member of the socket's group, usually docker", host)
	case failed && strings.Contains(text, "daemon") && strings.Contains(text, "running"):
		return fmt.Errorf("the Docker engine at %s is not running; start it, or name another with DOCKER_HOST", host)
	}
	return fmt.Errorf("cannot use the Docker engine at %s: %s; check that DOCKER_HOST names a running engine, of version 20.10 or later", host, causeOf(err))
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
