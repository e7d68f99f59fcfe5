//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	cdpinput "github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/network"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var screenshots = flag.String("screenshots", "", "save the page's screenshots in this `folder`")

// tab is a tab of a headless Chromium. A script's error, a breach of the page's policy, or a request to any other origin fails its test.
type tab struct {
	t      testing.TB
	ctx    context.Context
	origin string
}

// openBrowser runs the program in $CHROMIUM, or else chromium.
func openBrowser(tb testing.TB, origin string) tab {
	tb.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1360, 860), chromedp.WSURLReadTimeout(4*testkit.WaitTimeout),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var watching sync.WaitGroup
	tb.Cleanup(func() {
		closeTab()
		stop()
		watching.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		tb.Fatalf("this test needs Chromium: %v", err)
	}

	messages, requests, dialogs := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent), chromedp.Events(ctx, cdppage.JavascriptDialogOpening)
	watching.Go(func() {
		for m, err := range messages {
			if err == nil && (m.Type == "error" || m.Type == chromedp.ConsoleException) && !strings.HasPrefix(m.Text, "Failed to load resource") {
				tb.Errorf("the browser says: %s", m.Text)
			}
		}
	})
	watching.Go(func() {
		for r, err := range requests {
			if err == nil && !strings.HasPrefix(r.Request.URL, origin+"/") && !strings.HasPrefix(r.Request.URL, "data:") {
				tb.Errorf("the page asked for %s", r.Request.URL)
			}
		}
	})
	watching.Go(func() {
		for d, err := range dialogs {
			if err == nil && d.Type == cdppage.DialogTypeAlert {
				tb.Errorf("a script has run: %s", d.Message)
			}
			_, _ = chromedp.Call(ctx, cdppage.HandleJavaScriptDialog, cdppage.HandleJavaScriptDialogParams{Accept: true}) // the tab may be closing
		}
	})
	return tab{tb, ctx, origin}
}

func (b tab) do(what string, steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testkit.WaitTimeout)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.t.Fatalf("%s: %v, with the page at:\n%s", what, err, b.eval("document.body.innerText"))
	}
}

// eval returns a script's value as text.
func (b tab) eval(script string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	testkit.Check(b.t, err)
	return value
}

func (b tab) open(path string) {
	b.t.Helper()
	b.do("open "+path, chromedp.Navigate(b.origin+path))
}

// click presses the first link or button that has a label, with the mouse, and then moves the mouse away.
func (b tab) click(label string) {
	b.t.Helper()
	b.do("click "+label, chromedp.Click(fmt.Sprintf(`(//a | //button)[. = %q]`, label)), chromedp.MouseEvent(cdpinput.DispatchMouseEventTypeMouseMoved, 1, 1))
}

func (b tab) write(selector, text string) {
	b.t.Helper()
	b.do("type into "+selector, chromedp.SendKeys(chromedp.CSS(selector), text))
}

// shows waits until the text of the first element that a selector finds has each of words. One that begins with ! must be absent.
func (b tab) shows(selector string, words ...string) {
	b.t.Helper()
	for deadline := time.Now().Add(testkit.WaitTimeout); ; time.Sleep(50 * time.Millisecond) {
		text := b.eval(fmt.Sprintf("document.querySelector(%q)?.innerText", selector))
		wrong := slices.IndexFunc(words, func(word string) bool {
			word, unwanted := strings.CutPrefix(word, "!")
			return strings.Contains(text, word) == unwanted
		})
		if wrong < 0 {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s does not show %q, but:\n%s\n\nThe page is:\n%s", selector, words[wrong], text, b.eval("document.body.innerText"))
		}
	}
}

// look checks that nothing sticks out of the window, and saves a screenshot if that is wanted.
func (b tab) look(name string) {
	b.t.Helper()
	if b.eval("document.documentElement.scrollWidth > innerWidth") == "true" {
		b.t.Errorf("the view %s is wider than its window", name)
	}
	if *screenshots != "" {
		testkit.Check(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), testkit.Must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100))), 0o644))
	}
}
