// Command api stands for somebody else's service: it fails often, and limits its callers.
// It takes POST /customers/NAME/invoices/NUMBER, at the address in its argument.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

type api struct {
	limiter *rate.Limiter

	mu       sync.Mutex
	requests int
	busy     map[string]bool // the customers that have a request in progress
}

// admit returns the status that refuses a request, or 0.
func (a *api) admit(customer string) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.limiter.Allow() || a.busy[customer] {
		return http.StatusTooManyRequests
	}
	if a.requests++; a.requests%3 == 0 {
		return http.StatusBadGateway
	}
	a.busy[customer] = true
	return 0
}

func (a *api) send(w http.ResponseWriter, r *http.Request) {
	customer := r.PathValue("customer")
	if status := a.admit(customer); status != 0 {
		http.Error(w, http.StatusText(status), status)
		return
	}
	time.Sleep(100 * time.Millisecond)
	a.mu.Lock()
	delete(a.busy, customer)
	a.mu.Unlock()
	_, _ = fmt.Fprintln(w, "sent")
}

func main() {
	address := "localhost:8099"
	if len(os.Args) > 1 {
		address = os.Args[1]
	}
	a := &api{limiter: rate.NewLimiter(10, 2), busy: map[string]bool{}}
	http.HandleFunc("POST /customers/{customer}/invoices/{number}", a.send)
	log.Fatal((&http.Server{Addr: address, ReadHeaderTimeout: time.Minute}).ListenAndServe())
}
