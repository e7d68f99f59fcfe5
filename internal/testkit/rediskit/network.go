package rediskit

import (
	"net"
	"regexp"
	"slices"
	"sync"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// observer is the client name of [Deployment.Admin].
const observer = "observer"

var clientName = regexp.MustCompile(`(?i)\r\nsetname\r\n\$\d+\r\n(\S+)\r\n`)

// Link is a connection to a node.
type Link struct {
	// Client is the client_name in a fleet's URL. It is empty for the connections between Redis's own processes.
	Client string
	// To is the node's [Node.Addr].
	To string
}

// Network is a proxy in front of each node, which can hold connections up as a partition does: nothing passes, nobody
// is told, and what was sent arrives late.
type Network struct {
	tb testing.TB

	mu      sync.Mutex
	changed *sync.Cond
	cuts    []*func(Link) bool
}

// NewNetwork returns a network with no link cut.
func NewNetwork(tb testing.TB) *Network {
	tb.Helper()
	w := &Network{tb: tb}
	w.changed = sync.NewCond(&w.mu)
	tb.Cleanup(func() { w.change(func() { w.cuts = nil }) })
	return w
}

// Cut holds up the links that match, until heal is called.
func (w *Network) Cut(matches func(Link) bool) (heal func()) {
	w.change(func() { w.cuts = append(w.cuts, &matches) })
	return func() {
		w.change(func() { w.cuts = slices.DeleteFunc(w.cuts, func(cut *func(Link) bool) bool { return cut == &matches }) })
	}
}

func (w *Network) change(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
	w.changed.Broadcast()
}

func (w *Network) await(link Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for slices.ContainsFunc(w.cuts, func(cut *func(Link) bool) bool { return (*cut)(link) }) {
		w.changed.Wait()
	}
}

// startProxy returns the address of a new proxy to a node.
func (w *Network) startProxy(node string) string {
	listener := testkit.Must(net.Listen("tcp", testkit.FreeAddress(w.tb)))
	w.tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go w.relay(client, node)
		}
	}()
	return listener.Addr().String()
}

func (w *Network) relay(client net.Conn, node string) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", node)
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()
	hello := make([]byte, 4096)
	n, err := client.Read(hello)
	if err != nil {
		return
	}
	link := Link{To: client.LocalAddr().String()}
	if match := clientName.FindSubmatch(hello[:n]); match != nil {
		link.Client = string(match[1])
	}
	w.await(link)
	if _, err := server.Write(hello[:n]); err == nil {
		go w.copy(link, server, client)
		w.copy(link, client, server)
	}
}

func (w *Network) copy(link Link, to, from net.Conn) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		w.await(link)
		if _, failed := to.Write(buffer[:n]); err != nil || failed != nil {
			return
		}
	}
}
