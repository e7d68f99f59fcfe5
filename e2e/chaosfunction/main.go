// Command chaosfunction keeps its own record of its runs, in the file that is its argument. Its input is a job's
// number, the milliseconds to take, and the exit code. It writes what package history reads, but links nothing
// that would slow its start.
package main

import (
	"fmt"
	"log"
	"os"
	"time"
)

func main() {
	var number, milliseconds, code int
	if _, err := fmt.Scan(&number, &milliseconds, &code); err != nil {
		log.Fatal(err)
	}
	record, err := os.OpenFile(os.Args[1], os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600) //nolint:gosec // the test names it
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now().UnixMicro()
	note := func(end int64) {
		if _, err := fmt.Fprintln(record, number, os.Getpid(), os.Getenv("FNFLEET_POD"), start, end); err != nil {
			log.Fatal(err)
		}
	}
	note(0)
	time.Sleep(time.Duration(milliseconds) * time.Millisecond)
	note(time.Now().UnixMicro())
	fmt.Printf("job %d by %d at %d", number, os.Getpid(), start)
	os.Exit(code)
}
