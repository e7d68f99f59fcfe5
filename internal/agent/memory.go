package agent

import (
	"os"
	"regexp"
	"strconv"
)

// oomCounters are where a container's cgroup, of version 2 or 1, counts the processes that the kernel
// killed for want of memory. To their parent they look like any that got SIGKILL.
var oomCounters = []string{"/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"}

var oomKills = regexp.MustCompile(`(?m)^oom_kill (\d+)$`)

// memoryWatch is the path of a counter, or empty for one that stays at 0.
type memoryWatch string

func watchMemory() memoryWatch {
	for _, path := range oomCounters {
		if _, err := os.Stat(path); err == nil {
			return memoryWatch(path)
		}
	}
	return ""
}

func (w memoryWatch) kills() int {
	if w == "" {
		return 0
	}
	content, _ := os.ReadFile(string(w))
	match := oomKills.FindSubmatch(content)
	if match == nil {
		return 0
	}
	n, _ := strconv.Atoi(string(match[1]))
	return n
}
