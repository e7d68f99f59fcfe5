//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const alertRules = "../manifests/monitoring/alerts.yaml"

// tool runs a program that must succeed, and returns what it printed.
func tool(tb testing.TB, stdin string, command ...string) string {
	tb.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	if err != nil {
		tb.Fatalf("%v: %v\n%s", command, err, output)
	}
	return string(output)
}

func TestPromtoolPassesTheRulesAndTheExamples(t *testing.T) {
	t.Parallel()
	tool(t, "", "promtool", "check", "rules", "--lint-fatal", alertRules)
	tool(t, "", "promtool", "test", "rules", "../manifests/monitoring/alerts_test.yaml")
	tool(t, "", "promtool", "check", "config", "../examples/prometheus/local.yaml")
}

// Debian's promtool does not know Kubernetes. With no cluster in its environment, Prometheus looks for none.
func TestPrometheusTakesTheSettingsForKubernetes(t *testing.T) {
	c := newCluster(t)
	settings := string(testkit.Must(os.ReadFile("../examples/prometheus/kubernetes.yaml")))
	p := c.startPrometheus(strings.ReplaceAll(settings, "/etc/fnfleet", c.folder("mounted", newAuthority().client())))
	c.mentions(c.request(&node{http: p.url}, "GET /api/v1/status/config", "").body, "kubernetes_sd_configs")
}

// prometheus is a real Prometheus server.
type prometheus struct {
	*cluster
	url string
}

// scrapeSettings are for every role of the cluster.
func (c *cluster) scrapeSettings() string {
	var targets []string
	for _, n := range slices.Concat(c.dispatchers, c.workers, c.schedulers) {
		targets = append(targets, strings.TrimPrefix(n.http, "http://"))
	}
	return asJSON(object{
		"global":         object{"scrape_interval": "500ms", "evaluation_interval": "500ms"},
		"rule_files":     []string{testkit.Must(filepath.Abs(alertRules))},
		"scrape_configs": []object{{"job_name": "fnfleet", "static_configs": []object{{"targets": targets}}}},
	})
}

func (c *cluster) startPrometheus(settings string) prometheus {
	config, address := c.write("prometheus.yaml", settings), testkit.FreeAddress(c.t)
	cmd := exec.Command("prometheus", "--config.file", config, "--storage.tsdb.path", c.path("tsdb"), "--web.listen-address", address, "--log.level", "warn")
	cmd.Env, cmd.Stderr = environment(c.dir), c.t.Output()
	testkit.Start(c.t, cmd)
	testkit.Eventually(c.t, "Prometheus is ready", func() bool {
		resp, err := http.Get("http://" + address + "/-/ready")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	})
	return prometheus{c, "http://" + address}
}

// values returns the results of an instant query that are numbers.
func (p prometheus) values(query string) (values []float64) {
	p.t.Helper()
	resp := p.request(&node{http: p.url}, "GET /api/v1/query?query="+url.QueryEscape(query), "")
	if resp.status == http.StatusBadRequest {
		p.t.Fatalf("%s: %s", query, resp.body)
	}
	series, _ := resp.field("data", "result").([]any)
	for _, s := range series {
		if value := testkit.Must(strconv.ParseFloat(s.(object)["value"].([]any)[1].(string), 64)); !math.IsNaN(value) {
			values = append(values, value)
		}
	}
	return values
}

func (p prometheus) await(query string, want float64) {
	p.t.Helper()
	testkit.Within(p.t, testkit.WaitTimeout, 100*time.Millisecond, fmt.Sprint(query, " is ", want), func() bool { return slices.Equal(p.values(query), []float64{want}) })
}

func TestMetricsInARealPrometheus(t *testing.T) {
	c := newCluster(t)
	c.startSized(2, 2, 1, c.wrapAgent("[ ! -e $DIR/no-pods ] || exit 1"))
	p := c.startPrometheus(c.scrapeSettings())
	c.define("flaky", `[ "$(cat)" = good ]`, "cache: {ttl: 1h}", "pods: {max: 1, concurrency: 1, maxCalls: 1}")
	for _, name := range []string{"slow", "paused", "podless"} {
		c.define(name, blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	}

	c.succeeds("", "pause", "paused")
	for _, function := range []string{"slow", "slow", "slow", "paused"} {
		c.submit(function, "held")
	}
	c.submit("slow", "later", client.WithDelay(time.Hour))
	c.ends(c.submit("paused", "late", client.WithDeadline(time.Millisecond)), failed, "DeadlineExceeded")
	c.runs(1)
	// A rate needs a series to grow between two scrapes, in the process that has it.
	rounds := 0.0
	testkit.Eventually(t, "every rate is known", func() bool {
		rounds++
		c.call("flaky", "good")
		c.ends(c.submit("flaky", "bad"), failed, "FunctionFailed")
		return len(p.values(`sum(rate(fnfleet_job_failures_total{function="flaky"}[1m])) > 0 and sum(rate(fnfleet_cold_start_seconds_count[1m])) > 0
			and sum(rate(fnfleet_dispatcher_cache_total{result="hit"}[1m])) > 0`)) > 0
	})
	c.write("no-pods", "")
	c.submit("podless", "held")

	c.part("each value is exact", func(c *cluster) {
		for query, want := range map[string]float64{
			`sum(fnfleet_jobs_total{function="flaky", state="succeeded"})`:                  rounds,
			`sum(fnfleet_job_failures_total{function="flaky", reason="FunctionFailed"})`:    rounds,
			`sum(fnfleet_job_failures_total{function="paused", reason="DeadlineExceeded"})`: 1,
			`sum(fnfleet_job_run_seconds_count{function="flaky"})`:                          rounds + 1,
			`sum(fnfleet_job_wait_seconds_count{function="flaky"})`:                         rounds + 1,
			`sum(fnfleet_dispatcher_cache_total{function="flaky", result="hit"})`:           rounds - 1,
			`sum(fnfleet_cold_start_seconds_count{function="slow"})`:                        1,
			`sum(fnfleet_pod_starts_total{function="podless", result="failed"}) > bool 0`:   1,
			`max(fnfleet_backlog_jobs{function="slow"})`:                                    2,
			`max(fnfleet_delayed_jobs{function="slow"})`:                                    1,
			`max(fnfleet_leases{function="slow"})`:                                          1,
			`max(fnfleet_pods{function="slow", state="ready"})`:                             1,
			`max(fnfleet_backlog_age_seconds{function="slow"}) > bool 0`:                    1,
			`max(fnfleet_workers)`: 2,
			`count(ALERTS{alertname="FnfleetFunctionFailing", function="flaky"})`:                1,
			`count(ALERTS{alertname="FnfleetPodsNotStarting", function="podless"})`:              1,
			`count(ALERTS{alertname="FnfleetPauseForgotten", function="paused"})`:                1,
			`absent(ALERTS{alertname=~"FnfleetNo.*|FnfleetRedisDown|FnfleetJobsRefused|.*Old"})`: 1,
		} {
			prometheus{c, p.url}.await(query, want)
		}
	})

	c.part("every panel of the dashboard has data", func(c *cluster) {
		var dashboard struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		testkit.Check(c.t, json.Unmarshal(testkit.Must(os.ReadFile("../manifests/monitoring/dashboard.json")), &dashboard))
		for _, panel := range dashboard.Panels {
			query := strings.NewReplacer("$function", ".*", "$__rate_interval", "5m").Replace(panel.Targets[0].Expr)
			if len(panel.Targets) > 1 || len(prometheus{c, p.url}.values(strings.TrimSuffix(query, " or vector(0)"))) == 0 {
				c.t.Errorf("no data, or a further query, beside %s", query)
			}
		}
	})

	c.part("workers scale on the jobs that they could take", func(c *cluster) {
		for document := range strings.SplitSeq(tool(c.t, "", "kustomize", "build", "../examples/autoscale"), "\n---\n") {
			if strings.Contains(document, "kind: ScaledObject") {
				var scaled struct {
					Spec struct {
						Triggers []struct{ Metadata struct{ Query string } }
					}
				}
				testkit.Check(c.t, yaml.Unmarshal([]byte(document), &scaled))
				prometheus{c, p.url}.await(scaled.Spec.Triggers[0].Metadata.Query, 3)
				return
			}
		}
		c.t.Error("the example has no ScaledObject")
	})

	c.part("each is well formed, and in the manual", func(c *cluster) {
		manual := string(testkit.Must(os.ReadFile("../docs/metrics.md")))
		for _, n := range slices.Concat(c.dispatchers, c.workers, c.schedulers) {
			tool(c.t, c.metrics(n), "promtool", "check", "metrics")
			for _, name := range regexp.MustCompile(`# TYPE (fnfleet_\w+)`).FindAllStringSubmatch(c.metrics(n), -1) {
				if !strings.Contains(manual, "`"+name[1]+"`") {
					c.t.Errorf("docs/metrics.md lacks %s", name[1])
				}
			}
		}
	})

	c.part("Redis is away", func(c *cluster) {
		_ = c.redis.ShutdownNoSave(c.ctx) // it does not answer that
		prometheus{c, p.url}.await(`count(ALERTS{alertname="FnfleetRedisDown"})`, 2)
		prometheus{c, p.url}.await(`absent(fnfleet_backlog_jobs)`, 1)
	})
}
