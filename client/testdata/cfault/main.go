// Command cfault runs a job that segfaults in C, in a worker with many goroutines.
package main

// static int fault(int n) { return n ? n : *(volatile int *)0; }
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/bossworker/bossworker/client"
)

var fault = client.Define("fault", func(_ context.Context, n int) (int, error) {
	for range 2000 {
		go time.Sleep(time.Hour)
	}
	return int(C.fault(C.int(n))), nil
})

func main() {
	client.Main()
	pool, err := client.Start(client.Config{Workers: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	out, err := fault.Map(context.Background(), pool, []int{0, 2})
	if e, ok := errors.AsType[*client.JobError](err); ok {
		fmt.Println(e, e.Report)
	}
	fmt.Println("next:", out[1], pool.Err())
}
