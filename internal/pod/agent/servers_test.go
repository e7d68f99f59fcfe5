package agent_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// servers are the functions that the test binary runs when it is given one of these names.
var servers = map[string]func(){"raw-server": rawServer, "runtime": fakeRuntime, "tls-server": tlsServer}

func self(server string) []string { return []string{testkit.Must(os.Executable()), server} }

func appendLine(file string, line any) {
	f := testkit.Must(os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer func() { _ = f.Close() }()
	_, _ = fmt.Fprintln(f, line)
}

// exitOnSIGTERM notes the signal in the file "terminated".
func exitOnSIGTERM() {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	go func() {
		<-terminated
		appendLine("terminated", os.Getpid())
		syscall.Exit(0) // under the race detector os.Exit lingers for a second
	}()
}

// holdUntil notes the process in the file "pids", and waits for a file.
func holdUntil(file string) {
	appendLine("pids", os.Getpid())
	for _, err := os.Stat(file); err != nil; _, err = os.Stat(file) {
		time.Sleep(5 * time.Millisecond)
	}
}

// rawServer answers by the request's path, in bytes of its own choosing.
func rawServer() {
	exitOnSIGTERM()
	listener := testkit.Must(net.Listen("tcp", os.Getenv("FNFLEET_ADDRESS")))
	for id := 1; ; id++ {
		conn := testkit.Must(listener.Accept())
		go func() {
			defer func() { _ = conn.Close() }()
			for reader, open := bufio.NewReader(conn), true; open; {
				req, err := http.ReadRequest(reader)
				if err != nil {
					return
				}
				var answer string
				answer, open = rawAnswer(req, strconv.Itoa(id))
				_, _ = io.WriteString(conn, answer)
				if req.URL.Path == "/early" {
					select {} // it reads no further
				}
				_, _ = io.Copy(io.Discard, req.Body)
			}
		}()
	}
}

func rawAnswer(req *http.Request, connection string) (answer string, keepOpen bool) {
	with := func(status int, body string) string {
		return fmt.Sprintf("HTTP/1.1 %d Status\r\nContent-Length: %d\r\n\r\n%s", status, len(body), body)
	}
	switch req.URL.Path {
	case "/last":
		return with(200, connection), false
	case "/hinted":
		return "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", true
	case "/early":
		return with(413, "no"), true
	case "/cut":
		return strings.TrimSuffix(with(200, "whole"), "e"), false
	case "/dropped":
		appendLine("dropped", connection)
		return "", false
	case "/endless-head":
		return "HTTP/1.1 200 OK\r\nA: " + strings.Repeat("b", 1<<17), true
	case "/limit":
		return with(200, os.Getenv("BODY_PARSER_LIMIT")), true
	case "/specialize":
		appendLine("loads", "load")
	case "/v2/specialize":
		fmt.Printf("Traceback:\n  File %s, line 3\n%sImportError: no flask\n", os.Getenv("FNFLEET_CODE"), strings.Repeat("  File importlib, line 1\n", 50))
		return with(500, "<!doctype html><title>Oops</title>"), true
	case "/blocking":
		fmt.Println("blocked")
		holdUntil("open")
		return with(200, "late"), true
	}
	return with(200, connection), true
}

// fakeRuntime keeps the contract of the fleet's own runtimes. It answers each call with its process id.
func fakeRuntime() {
	exitOnSIGTERM()
	listener := testkit.Must(net.FileListener(os.NewFile(3, "socket")))
	panic(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body := string(testkit.Must(io.ReadAll(req.Body)))
		switch req.URL.Path {
		case "/":
			if _, err := os.Stat("unloadable"); err == nil && req.Method == http.MethodPost {
				w.WriteHeader(http.StatusUnprocessableEntity)
			}
			return
		case "/blocking":
			holdUntil("open")
		case "/dropped":
			appendLine("dropped", os.Getpid())
			panic(http.ErrAbortHandler)
		case "/print":
			// In pieces, as a pipe may hand a record over.
			for piece := range strings.SplitSeq(strings.ReplaceAll(body, "TAG", req.Header.Get("Fnfleet-Log-Tag")), "|") {
				fmt.Print(piece)
				time.Sleep(time.Millisecond)
			}
		}
		_, _ = fmt.Fprint(w, os.Getpid())
	})))
}

func tlsServer() {
	dir := os.Getenv("CERTS")
	certificate := testkit.Must(tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")))
	listener := testkit.Must(tls.Listen("tcp", os.Getenv("FNFLEET_ADDRESS"), &tls.Config{Certificates: []tls.Certificate{certificate}}))
	for {
		conn := testkit.Must(listener.Accept())
		_, _ = io.WriteString(conn, "the function")
		_ = conn.Close()
	}
}
