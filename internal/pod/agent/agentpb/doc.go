// Package agentpb is the generated code of the gRPC service by which the fleet calls the agent in a pod. Package agent
// implements it. Pods outlive an upgrade, so a change must work with the agents of earlier releases.
package agentpb
