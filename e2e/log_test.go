//go:build e2e

package e2e

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// step has a script wait until a name is released.
const step = `step() { until [ -e $DIR/release-$1 ]; do sleep 0.02; done; }; `

func (c *cluster) logSoFar(id string) string {
	c.t.Helper()
	var log strings.Builder
	for part, err := range c.fleet.Log(c.ctx, id) {
		testkit.Check(c.t, err)
		log.Write(part.Data)
	}
	return log.String()
}

func (c *cluster) awaitLog(id, want string) {
	c.t.Helper()
	testkit.Eventually(c.t, "the log has "+want, func() bool { return strings.Contains(c.logSoFar(id), want) })
}

// followOverHTTP returns once the response has begun.
func (c *cluster) followOverHTTP(id string) *http.Response {
	c.t.Helper()
	req := testkit.Must(http.NewRequestWithContext(c.ctx, http.MethodGet, c.dispatchers[0].http+"/v1/jobs/"+id+"/log?follow=true", nil))
	resp := testkit.Must(http.DefaultClient.Do(req))
	c.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func TestAFollowerGetsEachLineOnceThroughFaults(t *testing.T) {
	c := newLoggedCluster(t).startSized(2, 1, 1)
	secret := rand.Text()
	c.define("steps", step+`exec >&2; s=$(cat); echo "<b>$s"; printf '::progress 1/3 %s\r\n' $s; step 1; echo two; step 2; echo three; step 3; printf '::progress 100%%'`, "timeout: 10m")
	watch := c.follow("jobs", "--watch", "-o", "json")
	id := c.submit("steps", secret)
	first := "<b>" + secret + "\n::progress 1/3 " + secret + "\r\n"

	resp := c.followOverHTTP(id) //nolint:bodyclose // the test's clean-up does
	c.equal("the type", resp.Header.Get("Content-Type")+" "+resp.Header.Get("X-Content-Type-Options"), "text/plain; charset=utf-8 nosniff")
	body := bufio.NewReader(resp.Body)
	c.equal("the first line", testkit.Must(body.ReadString('\n')), "<b>"+secret+"\n")
	cli := c.follow("logs", "-f", id, "--server", c.dispatchers[1].grpc)
	cli.prints("1/3")
	watch.prints(`"progress":\{"done":1,"total":3,"message":"` + secret)
	c.mentions(c.succeeds("", "jobs"), "1/3 "+secret)
	c.mentions(c.succeeds("", "describe", id), "Progress:", "1/3 "+secret)

	// The function prints while its call has no worker.
	c.add("worker")
	c.add("worker")
	c.passes(map[string]string{"the job": id}, func() {
		c.workers[0].Stop(syscall.SIGKILL)
		c.release("1")
	})
	cli.prints("two\n")

	c.dispatchers[1].Stop(syscall.SIGTERM)
	c.release("2")
	c.add("dispatcher", "FNFLEET_LISTEN="+c.dispatchers[1].grpc)
	cli.prints("three\n")
	c.release("3")

	whole := first + "two\nthree\n::progress 100%"
	c.equal("the rest over HTTP", "<b>"+secret+"\n"+string(testkit.Must(io.ReadAll(body))), whole)
	testkit.Eventually(t, "the command ends", cli.Exited)
	c.equal("what the command printed", cli.output(), whole)
	job := c.job(id)
	c.equal("the ended job", fmt.Sprint(job.GetAttempts(), job.GetProgress().GetDone(), string(job.GetLog())), "1 100"+whole)
	if strings.Contains(c.stored(), secret) || len(c.redis.Keys(c.ctx, "*:log:*").Val()) > 0 {
		t.Error("the log was not sealed, or is kept twice")
	}
}

func TestALiveLogIsBounded(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	c.define("chatty", step+`exec >&2; echo ::progress 1; for i in 0 1 2 3 4 5; do seq ${i}00000 ${i}19999; step $i; done`, "timeout: 10m")
	id := c.submit("chatty", "")
	cli := c.follow("logs", "-f", id)
	for i := range 6 {
		cli.prints(fmt.Sprintf("\n%d\n", i*100_000+19_999))
		for _, key := range c.redis.Keys(c.ctx, "*:log:*").Val() {
			if size := len(strings.Join(c.redis.ZRange(c.ctx, key, 0, -1).Val(), "")); size > 128<<10 {
				t.Fatalf("the log takes %d bytes of Redis", size)
			}
		}
		c.release(strconv.Itoa(i))
	}
	testkit.Eventually(t, "the command ends", cli.Exited)

	// Every byte is either shown, in its place, or counted in a note.
	var printed strings.Builder
	printed.WriteString("::progress 1\n")
	for i := range 6 * 20_000 {
		fmt.Fprintln(&printed, i/20_000*100_000+i%20_000)
	}
	note := regexp.MustCompile(`\n\[(\d+) bytes cut\]\n`)
	for _, log := range []string{cli.output(), c.logSoFar(id)} {
		rest, cuts := printed.String(), append(note.FindAllStringSubmatch(log, -1), []string{"", "0"})
		for i, shown := range note.Split(log, -1) {
			if !strings.HasPrefix(rest, shown) {
				t.Fatalf("the log has %.40q where %.40q was printed", shown, rest)
			}
			rest = rest[len(shown)+testkit.Must(strconv.Atoi(cuts[i][1])):]
		}
		c.equal("what the log lacks", rest, "")
	}
}

func TestEveryKindOfFunctionLogsLiveAndLearnsItsJob(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	env := fmt.Sprintf("env: [{name: DIR, value: %q}]", c.dir)
	node := files{"handler.js": `exports.main = async event => {
  const headers = event.extensions.request.headers, id = headers["fnfleet-job-id"];
  console.log("::progress 50% " + id + " " + headers["fnfleet-attempt"]);
  while (!require("fs").existsSync(process.env.DIR + "/release-" + id)) await new Promise(done => setTimeout(done, 20));
  return "";
}`}
	python := files{"handler.py": `import os, time
def main(event, context):
    headers = event["extensions"]["request"].headers
    print("::progress 50%", headers["Fnfleet-Job-Id"], headers["Fnfleet-Attempt"])
    while not os.path.exists(os.environ["DIR"] + "/release-" + headers["Fnfleet-Job-Id"]):
        time.sleep(0.02)
    return ""
`}
	c.define("program", step+`echo "::progress 50% $FNFLEET_JOB_ID $FNFLEET_ATTEMPT" >&2; step $FNFLEET_JOB_ID`)
	c.apply(sourceManifest("node", "nodejs", inline(node), env))
	c.apply(sourceManifest("shared", "nodejs", inline(node), env, "sharedProcess: true", "pods: {max: 1}"))
	c.apply(sourceManifest("python", "python", inline(python), env))

	forged := client.WithRequest(http.MethodGet, "/", http.Header{"Fnfleet-Job-Id": {"forged"}, "Fnfleet_attempt": {"9"}})
	ids := []string{c.submit("program", "")}
	for _, function := range []string{"node", "shared", "shared", "python"} {
		ids = append(ids, c.submit(function, "", forged))
	}
	for _, id := range ids {
		c.awaitLog(id, "\n")
		c.equal("the log", c.logSoFar(id), "::progress 50% "+id+" 1\n")
		c.equal("the progress", c.job(id).GetProgress().GetMessage(), id+" 1")
	}
	for _, id := range ids {
		c.release(id)
		c.ends(id, succeeded, "")
	}

	c.compose("server", "")
	answer := c.callerOf("server").answer(request(nil))
	c.equal("the server's job", c.job(about(answer, "job")).GetFunction()+" "+about(answer, "attempt"), "server 1")

	c.define("quick", `echo ::progress 3/3 done >&2; seq 50000 >&2; echo ::progress 4/4 >&2; seq 50000 >&2; echo ::progress never >&2`)
	if p := c.ends(c.submit("quick", ""), succeeded, "").Job.GetProgress(); p.GetDone() != 4 || p.GetTotal() != 4 {
		t.Errorf("a quick job's progress is %v", p)
	}
	c.expect("GET /v1/jobs/nothing/log?follow=true", "", http.StatusNotFound, "there is no job")
	c.expect("GET /v1/jobs/"+ids[0]+"/log?follow=maybe", "", http.StatusBadRequest, "true or false")
}

func TestABuildIsFollowed(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	script := fmt.Sprintf("DIR=%s; %s echo fetching; step build; echo built", c.dir, step)
	manifest := sourceManifest("built", "nodejs", inline(files{"handler.js": `exports.main = () => ""`}), fmt.Sprintf("build: {command: [sh, -c, %q]}", script))
	c.follow("apply", "-f", c.write("built.yaml", manifest))
	testkit.Eventually(t, "the build's first line shows", func() bool { return c.cli("", "build-log", "built").stdout == "fetching\n" })
	cli := c.follow("build-log", "-f", "built")
	cli.prints("fetching\n")
	c.release("build")
	testkit.Eventually(t, "the command ends", cli.Exited)
	c.equal("what it printed", cli.output(), "built: building\nfetching\nbuilt\n")
}

func TestTheLogsOfEarlierAttemptsStay(t *testing.T) {
	c := newCluster(t)
	c.startSized(1, 2, 1, c.wrapAgent(""))
	c.define("lost", step+`printf "attempt $FNFLEET_ATTEMPT" >&2; step $FNFLEET_ATTEMPT`, "pods: {max: 1}")
	id := c.submit("lost", "")
	cli := c.follow("logs", "-f", id)
	cli.prints("attempt 1")
	c.killAgent(0)
	cli.prints("attempt 2")
	c.release("1")
	c.release("2")
	testkit.Eventually(t, "the command ends", cli.Exited)
	c.equal("the followed log", cli.output(), "attempt 1\nAttempt 2:\nattempt 2")
	c.equal("the log", c.logSoFar(id), "attempt 1\nattempt 2")
	c.equal("the job's own", string(c.job(id).GetLog()), "attempt 2")
}

func TestAJobThatWaitsForItsRetryShowsWhyItFailed(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	const script = `echo "attempt $FNFLEET_ATTEMPT" >&2; [ $FNFLEET_ATTEMPT = 3 ]`
	c.define("flaky", script, "retry: {max: 2, backoff: 50ms}")
	c.define("patient", script, "retry: {max: 2, backoff: 5m}")
	flaky, patient := c.submit("flaky", ""), c.submit("patient", "")

	resp := c.followOverHTTP(flaky) //nolint:bodyclose // the test's clean-up does
	c.equal("the followed log", string(testkit.Must(io.ReadAll(resp.Body))), "attempt 1\nattempt 2\nattempt 3\n")
	c.ends(flaky, succeeded, "")

	testkit.Eventually(t, "the job waits", func() bool { return c.job(patient).GetNextAttemptAt() != nil })
	c.equal("its log", c.logSoFar(patient), "attempt 1\n")
	testkit.Must(c.fleet.Cancel(c.ctx, patient))
	c.equal("its log once it is cancelled", c.succeeds("", "logs", "-f", patient), "attempt 1\n")
	for _, id := range []string{flaky, patient} {
		testkit.Check(t, c.fleet.Delete(c.ctx, id))
	}
	if keys := c.redis.Keys(c.ctx, "*:log:*").Val(); len(keys) > 0 {
		t.Errorf("the deleted jobs left %v", keys)
	}
}

func TestAFollowerNeedsItsRightsForAsLongAsItFollows(t *testing.T) {
	f := securedFleet{cluster: newCluster(t), authority: newAuthority()}
	f.trust = certs.Files{certs.CAFile: f.client()[certs.CAFile]}
	others := f.succeeds("", "token", "ops", "ops.token", "--role", "administer") + f.succeeds("", "token", "bank", "bank.token")
	const stall = time.Second
	f.env = append(f.env, "FNFLEET_TLS="+f.folder("tls", f.server("127.0.0.1")), "FNFLEET_MAX_WATCHES=1", "FNFLEET_STALL_TIMEOUT="+stall.String(),
		"FNFLEET_ACCESS="+f.write("access.yaml", others+f.succeeds("", "token", "shop", "shop.token")))
	f.dispatchers, f.workers = []*node{f.add("dispatcher")}, []*node{f.add("worker")}
	f.fleet = f.as("ops")
	f.other = f.fleet
	f.define("slow", step+"echo one >&2; step 1; echo two >&2; step 2", "timeout: 10m")
	path := "/v1/jobs/" + testkit.Must(f.as("shop").Submit(f.ctx, "slow", nil)).GetId() + "/log"
	f.https("bank", "GET "+path, http.StatusNotFound)

	transport := &http.Transport{TLSClientConfig: testkit.Must(f.trust.Client()), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	req := testkit.Must(http.NewRequestWithContext(f.ctx, http.MethodGet, strings.Replace(f.dispatchers[0].http, "http:", "https:", 1)+path+"?follow=true", nil))
	req.Header.Set("Authorization", "Bearer "+f.token("shop"))
	resp, err := transport.RoundTrip(req)
	testkit.Check(t, err)
	defer func() { _ = resp.Body.Close() }()
	body := bufio.NewReader(resp.Body)
	f.equal("the first line", testkit.Must(body.ReadString('\n')), "one\n")
	f.https("ops", "GET "+path+"?follow=true", http.StatusTooManyRequests)
	f.https("ops", "GET "+path, http.StatusOK)

	time.Sleep(2 * stall) // a follower that is sent nothing has not stalled
	f.release("1")
	f.equal("the second line", testkit.Must(body.ReadString('\n')), "two\n")

	testkit.Check(t, os.Rename(f.write("draft", others), f.path("access.yaml")))
	if _, err := io.ReadAll(body); err == nil || f.ctx.Err() != nil {
		t.Errorf("the log of a caller that was removed ended with %v, and was to break off", err)
	}
}
