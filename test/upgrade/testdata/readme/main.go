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
	pool, err := client.Start(client.Config{Workers: 4, Timeout: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	fmt.Println(square.Map(context.Background(), pool, []int{1, 2, 3, 4}))
}
