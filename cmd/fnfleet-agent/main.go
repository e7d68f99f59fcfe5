// Command fnfleet-agent runs a function inside its pod. Workers start it.
package main

import (
	"os"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
)

func main() { os.Exit(agent.Run(os.Args[1:])) }
