package process

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// maxSweeps bounds the chase of processes that keep forking.
const maxSweeps = 10

// marker is in the environment of every process of a pod. It names the pod's folder, as the name
// alone could be that of another fleet's pod.
func (b *Backend) marker(name string) string { return "FNFLEET_POD_DIR=" + b.path(name) }

// killStrays ends what an agent could not: the processes of one that was killed, and those that left
// their process group. It finds them in /proc, so only on Linux.
func killStrays(marker string) {
	// A stray may fork between being listed and being killed.
	for range maxSweeps {
		if !sweep(marker) {
			return
		}
	}
}

func sweep(marker string) (found bool) {
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		environment, _ := os.ReadFile(path) //nolint:gosec // from the glob above
		pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path)))
		if err == nil && slices.Contains(strings.Split(string(environment), "\x00"), marker) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			found = true
		}
	}
	return found
}
