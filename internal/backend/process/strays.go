package process

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// marker is in the environment of every process of a pod.
func marker(name string) string { return "FNFLEET_POD=" + name }

// killStrays ends what an agent could not: the processes of one that was killed, and those that left
// their process group. It finds them in /proc, so only on Linux.
func killStrays(name string) {
	wanted := []byte(marker(name) + "\x00")
	environments, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range environments {
		environment, _ := os.ReadFile(path) //nolint:gosec // from the glob above
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil && bytes.Contains(environment, wanted) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
