// Package openapi describes the fleet's HTTP API. A dispatcher serves the same at /openapi.yaml and /openapi.json.
package openapi

import _ "embed"

//go:embed openapi.yaml
var document string

// YAML returns the OpenAPI document.
func YAML() string { return document }
