//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// In these handlers the call /leave leaves work behind, which prints and exits once the call /meet is under way.
// That call answers when the exit has been asked for. Every call answers with the id of its process.
const (
	nodeLeaver = `
let meet;
exports.main = async event => {
  const name = event.extensions.request.path.slice(1);
  if (name === "leave") {
    const timer = setInterval(() => {
      if (!meet) return;
      clearInterval(timer);
      setTimeout(meet, 20);
      console.log("late print");
      %s;
      console.log("after the exit");
    }, 1);
    %s;
  }
  if (name === "meet") await new Promise(resolve => { meet = resolve });
  console.log("out " + name);
  console.error("err " + name);
  return String(process.pid);
}`
	pythonLeaver = `
import asyncio, os, sys, threading
met, asked = threading.Event(), threading.Event()
def late():
    met.wait()
    print("late print")
    try:
        os._exit(1)
        print("after the exit")
    finally:
        asked.set()
async def late_task():
    await asyncio.to_thread(met.wait)
    late()
%s main(event, context):
    global task
    name = event.req.path[1:]
    if name == "leave": %s
    if name == "meet":
        met.set()
        %s
    print("out", name)
    print("err", name, file=sys.stderr)
    return str(os.getpid())`
)

func TestWhatACallLeavesBehindHarmsNoLaterJob(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0")

	for name, handler := range map[string]string{
		"nodejs-timer":  fmt.Sprintf(nodeLeaver, "process.exit(1)", ""),
		"nodejs-unref":  fmt.Sprintf(nodeLeaver, "process.exit(1)", "timer.unref()"),
		"nodejs-throw":  fmt.Sprintf(nodeLeaver, "throw Error('late')", "process.on('uncaughtException', () => process.exit(1))"),
		"python-thread": fmt.Sprintf(pythonLeaver, "def", "threading.Thread(target=late).start()", "asked.wait()"),
		"python-task":   fmt.Sprintf(pythonLeaver, "async def", "task = asyncio.create_task(late_task())", "await asyncio.to_thread(asked.wait)"),
	} {
		c.part(name, func(c *cluster) {
			runtime, _, _ := strings.Cut(name, "-")
			file := map[string]string{"nodejs": "handler.js", "python": "handler.py"}[runtime]
			c.apply(sourceManifest(name, runtime, inline(files{file: handler})))
			pid := func(path string) string {
				result := c.ends(c.submit(name, strings.Repeat("a", 64<<10), client.WithRequest(http.MethodPost, "/"+path, nil)), succeeded, "")
				if c.loggedItself(result.Job, path); result.Job.GetAttempts() != 1 {
					c.t.Errorf("got %v", result.Job)
				}
				return string(result.Output)
			}
			if left, met, next := pid("leave"), pid("meet"), pid("next"); left != met || next == met {
				c.t.Errorf("the calls had the processes %s, %s and %s", left, met, next)
			}
			log := string(testkit.Must(os.ReadFile(filepath.Join(c.path("pods/default"), c.awaitPods(name, 1)[0], "server.log"))))
			if c.mentions(log, "late print", "waits for the call under way"); strings.Contains(log, "after the exit") {
				c.t.Errorf("the pod's log is %q", log)
			}
		})
	}
}

func TestACallThatABlockedProcessNeverTookGetsAnother(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0")
	handler := nodeScripted + `exports.main = ({extensions: {request, response}}) => {
  if (request.path === "/leave") response.on("close", () => { for (;;); });
  return act("quick");
}`
	c.apply(sourceManifest("blocked", "nodejs", inline(files{"handler.js": handler}), fmt.Sprintf("env: [{name: DIR, value: %q}]", c.dir)))
	for _, size := range []int{0, 8 << 10, 2 << 20} {
		c.answers("blocked/leave", "quick")
		id := c.submit("blocked", strings.Repeat("a", size), client.WithRequest(http.MethodPost, "/next", nil), client.WithTimeout(time.Second))
		c.allSucceed(map[string]string{"quick": id}, 1)
	}
	if runs := c.runs(6); len(runs) != 6 {
		t.Errorf("the runs were %v", runs)
	}
}

func TestAPythonCallHasTheMainThread(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0")
	c.apply(sourceManifest("plain", "python", inline(files{"handler.py": `
import signal, sqlite3, sys
db = sqlite3.connect(":memory:")
def main(event, context):
    if event.req.path == "/exit": sys.exit(2)
    signal.signal(signal.SIGALRM, print)
    return f"{db.execute('select 7').fetchone()[0]} and {signal.alarm(1000)}"`})))
	for range 2 {
		c.answers("plain/query", "7 and 0")
	}
	if job := c.ends(c.act("plain", "exit"), failed, fnfleetv1.ReasonFunctionFailed).Job; job.GetExitCode() != 2 || job.GetAttempts() != 1 {
		t.Errorf("got %v", job)
	}
	c.answers("plain/query", "7 and 0")
}
