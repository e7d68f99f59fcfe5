package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// The agent ships inside every pod, where its size is start-up time.
func TestAgentStaysLight(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(out), "fnfleet/internal/pod/agent\n") {
		t.Fatalf("cannot list the agent's packages: %v\n%s", err, out)
	}
	heavy := regexp.MustCompile(`(?m)^.*(k8s\.io|redis|asynq).*$`)
	for _, name := range heavy.FindAllString(string(out), -1) {
		t.Errorf("the agent depends on %s", name)
	}
}
