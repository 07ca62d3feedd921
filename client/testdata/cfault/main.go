// Command cfault runs jobs that segfault and abort in C, in a worker with many
// goroutines, and then one that leaves text in a buffer of C's.
package main

// #include <stdio.h>
// #include <stdlib.h>
// static int fault(int n) {
//   if (n == 0) return *(volatile int *)0;
//   if (n == 1) abort();
//   printf("buffered by C");
//   return n;
// }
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
	ctx := context.Background()
	for n := range 2 {
		_, err := fault.Submit(ctx, pool, n).Wait(ctx)
		if e, ok := errors.AsType[*client.JobError](err); ok {
			fmt.Println(e, e.Report, "signal:", e.Signal)
		}
	}
	out, _ := fault.Submit(ctx, pool, 2).Wait(ctx)
	fmt.Println("next:", out, pool.Shutdown(ctx))
}
