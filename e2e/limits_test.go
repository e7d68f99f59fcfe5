//go:build e2e

package e2e

import (
	"strconv"
	"strings"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func metricOf(metrics, name string) float64 {
	_, rest, _ := strings.Cut(metrics, "\n"+name+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return testkit.Must(strconv.ParseFloat(value, 64))
}
