// Command crashy runs a check over many inputs. On three of them it segfaults,
// spins or eats memory, and each costs only its own result.
package main

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"syscall"
	"time"

	"github.com/bossworker/bossworker/client"
)

var check = client.Define("check", func(_ context.Context, n int) (bool, error) {
	switch n {
	case 1000: // a write to memory that is off limits, which no recover can catch
		page, err := syscall.Mmap(-1, 0, 4096, syscall.PROT_NONE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
		if err != nil {
			return false, err
		}
		page[0] = 1
	case 2000: // a loop that never looks at its context
		for n > 0 {
			n = n%7 + 1
		}
	case 3000: // a leak
		for hoard := [][]byte{}; ; {
			hoard = append(hoard, bytes.Repeat([]byte{byte(len(hoard))}, 1<<20))
		}
	}
	return n%2 == 0, nil
})

func main() {
	client.Main()
	timeout := flag.Duration("timeout", time.Second, "the limit for each job")
	flag.Parse()

	pool, err := client.Start(client.Config{Timeout: *timeout, MaxMemory: 100 << 20})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	inputs := func(yield func(int) bool) {
		for n := 1; n <= 100_000 && yield(n); {
			n++
		}
	}
	ok := 0
	for r := range check.InOrder(context.Background(), pool, inputs) {
		if r.Err != nil {
			fmt.Printf("input %d: %v\n", r.In, r.Err)
		} else {
			ok++
		}
	}
	fmt.Println(ok, "ok")
}
