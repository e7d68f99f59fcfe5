//go:build e2e

package shims_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// byTag sorts a runtime's output by the tags of its records. What is in no record is under "".
func byTag(t *testing.T, output string) map[string]string {
	t.Helper()
	sorted := map[string]string{}
	for {
		plain, record, found := strings.Cut(output, "\x1e")
		sorted[""] += plain
		if !found {
			return sorted
		}
		head, rest, _ := strings.Cut(record, "\n")
		tag, digits, _ := strings.Cut(head, " ")
		length := testkit.Must(strconv.Atoi(digits))
		if size := len(head) + 2 + length; size > 4096 {
			t.Errorf("a record has %d bytes", size)
		}
		sorted[tag] += rest[:length]
		output = rest[length:]
	}
}

func TestOutputIsWrittenBeforeTheCallEnds(t *testing.T) {
	t.Parallel()
	inBoth(t, evalJS, evalPython, func(s *shim) {
		t := s.t
		s.load(nil)
		const size = 1 << 20 // more than a pipe holds
		for _, end := range []struct{ js, py string }{{"null", "None"}, {"process.exit(3)", "sys.modules['os']._exit(3)"}} {
			before, ended := len(s.printed()), make(chan answer, 1)
			go func() {
				ended <- s.eval(fmt.Sprintf("process.stdout.write('a'.repeat(%d)), %s", size, end.js),
					fmt.Sprintf("print('a' * %d, end='') or %s", size, end.py), request{})
			}()
			testkit.Eventually(t, "the call has ended", func() bool {
				s.printed()
				return len(ended) > 0
			})
			if got := len(s.printed()) - before; got != size {
				t.Errorf("%s: got %d bytes of %d", end.js, got, size)
			}
		}
	})
}

func TestOutputCarriesItsCallsTag(t *testing.T) {
	t.Parallel()
	// Neither call gets past the first line until both have begun.
	inBoth(t, `
let arrived = 0, open
const gate = new Promise(resolve => { open = resolve })
console.log('loaded')
exports.main = async ({data, extensions}) => {
  if (!data) return console.log('untagged')
  if (++arrived === 2) open()
  await gate
  console.log(data.repeat(3000))
  await new Promise(resolve => setTimeout(() => process.stderr.write('1e', 'hex', resolve)))
  process.stdout.write(Buffer.from(data + data))
  return /fnfleet/i.test(extensions.request.rawHeaders)
}`, `
import asyncio, concurrent.futures, sys, threading
gate, pool, kept = threading.Barrier(2), concurrent.futures.ThreadPoolExecutor(1), sys.stderr
print("loaded")
async def later(data): await asyncio.create_task(asyncio.to_thread(print, data * 3000))
def main(event, context):
    if not event.data: return print("untagged")
    gate.wait()
    asyncio.run(later(event.data))
    pool.submit(kept.write, "\x1e").result()
    thread = threading.Thread(target=sys.stdout.buffer.write, args=[event.data.encode() * 2])
    thread.start()
    thread.join()
    return "fnfleet-log-tag" in event.req.headers`, func(s *shim) {
		t := s.t
		s.load(nil)
		want := map[string]string{"": "loaded\nuntagged\n"}
		var calls sync.WaitGroup
		for tag, text := range map[string]string{"7": "é", "b8": "世"} {
			want[tag] = strings.Repeat(text, 3000) + "\n\x1e" + text + text
			calls.Go(func() {
				s.send(request{body: text, headers: headers{"Content-Type": "text/plain", "Fnfleet-Log-Tag": tag}}).
					expect(t, answer{body: "false"})
			})
		}
		calls.Wait()
		s.send(request{}).expect(t, answer{})
		if diff := cmp.Diff(want, byTag(t, s.printed())); diff != "" {
			t.Errorf("output (-want +got):\n%s", diff)
		}
	})
}
