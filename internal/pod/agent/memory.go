package agent

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"strconv"
)

// cgroupRoot is where a container sees its own cgroup. Tests change it.
var cgroupRoot = "/sys/fs/cgroup"

// cgroupFiles names what a container's cgroup says of its memory.
type cgroupFiles struct {
	// events counts the processes that the kernel killed for want of memory. To their parent they look like any that
	// got SIGKILL.
	events       string
	limit, usage string
	// stat has, under the prefix, the part of usage that is cached files, which the kernel frees when it must.
	stat, prefix string
}

// cgroupVersions are version 2 and version 1.
var cgroupVersions = []cgroupFiles{
	{"/memory.events", "/memory.max", "/memory.current", "/memory.stat", ""},
	{"/memory/memory.oom_control", "/memory/memory.limit_in_bytes", "/memory/memory.usage_in_bytes", "/memory/memory.stat", "total_"},
}

// memoryWatch reads a pod's memory. Its zero value is for a pod that is no container, and shares the machine's.
type memoryWatch struct{ cgroup *cgroupFiles }

func watchMemory() memoryWatch {
	for _, files := range cgroupVersions {
		if exists(cgroupRoot + files.events) {
			return memoryWatch{&files}
		}
	}
	return memoryWatch{}
}

// kills counts the pod's processes that were killed for want of memory.
func (w memoryWatch) kills() int64 {
	if w.cgroup == nil {
		return 0
	}
	n, _ := numberIn(cgroupRoot+w.cgroup.events, "oom_kill ")
	return n
}

// available returns how many more bytes the pod may use.
func (w memoryWatch) available() int64 {
	available := int64(math.MaxInt64)
	if kib, ok := numberIn("/proc/meminfo", "MemAvailable:"); ok {
		available = kib << 10
	}
	if w.cgroup == nil {
		return available
	}
	if limit, ok := numberIn(cgroupRoot+w.cgroup.limit, ""); ok {
		usage, _ := numberIn(cgroupRoot+w.cgroup.usage, "")
		active, _ := numberIn(cgroupRoot+w.cgroup.stat, w.cgroup.prefix+"active_file ")
		inactive, _ := numberIn(cgroupRoot+w.cgroup.stat, w.cgroup.prefix+"inactive_file ")
		available = min(available, limit-max(0, usage-active-inactive))
	}
	return available
}

// memoryOf returns the bytes that a process has in memory, and the most that it has had. Both are 0 if that is not known.
func memoryOf(pid int) (now, peak int64) {
	status := fmt.Sprintf("/proc/%d/status", pid)
	now, _ = numberIn(status, "VmRSS:")
	peak, _ = numberIn(status, "VmHWM:")
	return now << 10, peak << 10
}

// numberIn returns the number that follows label at the start of a line of one of the kernel's files.
func numberIn(path, label string) (n int64, ok bool) {
	content, _ := os.ReadFile(path) //nolint:gosec // a missing file has no number
	for line := range bytes.Lines(content) {
		if rest, found := bytes.CutPrefix(line, []byte(label)); found {
			n, err := strconv.ParseInt(string(bytes.Trim(rest, " \t\nkB")), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
