// Command square is the README's program. One of its jobs hangs and one kills its
// worker, and the other two still have their results.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/bossworker/bossworker/client"
)

var square = client.Define("square", func(_ context.Context, n int) (int, error) {
	switch n {
	case 2:
		time.Sleep(time.Hour)
	case 3:
		os.Exit(7)
	}
	return n * n, nil
})

func main() {
	client.Main() // the boss and the workers never return from here
	pool, err := client.Start(client.Config{Workers: 4, Timeout: 2 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	fmt.Println(square.Map(context.Background(), pool, []int{1, 2, 3, 4}))
}
