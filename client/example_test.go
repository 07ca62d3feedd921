package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bossworker/bossworker/boss/store"
	"github.com/bossworker/bossworker/client"
)

// Declare tasks at package level, and call client.Main first in main.
var (
	length = client.Define("length", func(_ context.Context, word string) (int, error) {
		switch word {
		case "crash":
			os.Exit(3)
		case "hang":
			time.Sleep(time.Hour)
		}
		return len(word), nil
	})
	parse = client.Define("parse", func(_ context.Context, text string) (int, error) { return strconv.Atoi(text) })
)

func mustStart(config client.Config) *client.Pool {
	pool, err := client.Start(config)
	if err != nil {
		log.Fatal(err)
	}
	return pool
}

func Example() {
	pool, err := client.Start(client.Config{Workers: 2})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	lengths, err := length.Map(context.Background(), pool, []string{"one", "crash", "three"})
	fmt.Println(lengths)
	fmt.Println(err)
	// Output:
	// [3 0 5]
	// 1 of 3 jobs were not ok
	// [1] length: crashed: the worker died with exit status 3
}

func ExampleTask_Submit() {
	ctx, pool := context.Background(), mustStart(client.Config{Workers: 1})
	defer pool.Close()

	future := length.Submit(ctx, pool, "hello")
	fmt.Println(future.Wait(ctx))
	// Output: 5 <nil>
}

func ExampleTask_InOrder() {
	pool := mustStart(client.Config{Workers: 2})
	defer pool.Close()

	for r := range parse.InOrder(context.Background(), pool, strings.FieldsSeq("1 two 3")) {
		fmt.Println(r.In, r.Status(), r.Out, errors.Is(r.Err, strconv.ErrSyntax))
	}
	// Output:
	// 1 ok 1 false
	// two failed 0 true
	// 3 ok 3 false
}

func ExampleTask_AsCompleted() {
	pool := mustStart(client.Config{Workers: 2})
	defer pool.Close()

	// Leaving the loop cancels the job that hangs.
	for r := range length.AsCompleted(context.Background(), pool, slices.Values([]string{"hang", "quick"})) {
		fmt.Println(r.In, r.Out)
		break
	}
	// Output: quick 5
}

func ExampleTask_Group() {
	pool := mustStart(client.Config{Workers: 2})
	defer pool.Close()

	group := length.Group(context.Background(), pool)
	_ = group.Add("abc")
	for r, ok := group.Next(); ok; r, ok = group.Next() {
		fmt.Println(r.In, r.Out)
		if r.Out > 1 {
			_ = group.Add(r.In[1:]) // a result may bring more work
		}
	}
	// Output:
	// abc 3
	// bc 2
	// c 1
}

func ExampleTask_With() {
	ctx, pool := context.Background(), mustStart(client.Config{Workers: 1, Grace: -1})
	defer pool.Close()

	patient := length.With(client.Options{Timeout: 20 * time.Millisecond, Attempts: 2})
	_, err := patient.Submit(ctx, pool, "hang").Wait(ctx)
	fmt.Println(err)
	fmt.Println(errors.Is(err, client.ErrTimeout))
	// Output:
	// length: timed out after 20ms (attempt 2)
	// true
}

func ExampleTask_KeyBy() {
	pool := mustStart(client.Config{Workers: 2})
	defer pool.Close()

	host := func(page string) string { return strings.Split(page, "/")[0] }
	polite := length.KeyBy(host).With(client.Options{ConcurrencyPerKey: 1, RatePerKey: 100})
	fmt.Println(polite.Map(context.Background(), pool, []string{"a.example/1", "a.example/22", "b.example/1"}))
	// Output: [11 12 11] <nil>
}

func ExampleThen() {
	pool := mustStart(client.Config{Workers: 2})
	defer pool.Close()

	fmt.Println(client.Then(parse, square).Map(context.Background(), pool, []string{"3", "4"}))
	// Output: [9 16] <nil>
}

func ExampleTask_Call() {
	fmt.Println(length.Call(context.Background(), "no pool"))
	// Output: 7 <nil>
}

var (
	dictionary = client.DefineLocal("dictionary", func(_ context.Context, words string) ([]string, error) { return strings.Fields(words), nil }, nil)
	known      = client.Define("known", func(ctx context.Context, word string) (bool, error) {
		return slices.Contains(dictionary.Get(ctx), word), nil
	})
)

func ExampleDefineLocal() {
	// var dictionary = client.DefineLocal("dictionary", open, nil)
	// The handler of known calls dictionary.Get(ctx).
	ctx := context.Background()
	pool := mustStart(client.Config{Workers: 1, Locals: []client.LocalConfig{dictionary.With("red green")}})
	defer pool.Close()

	fmt.Println(known.Map(ctx, pool, []string{"red", "blue"}))
	fmt.Println(pool.Shutdown(ctx))
	// Output:
	// [true false] <nil>
	// <nil>
}

func ExamplePool_Reload() {
	ctx := context.Background()
	pool := mustStart(client.Config{Workers: 1, Locals: []client.LocalConfig{dictionary.With("red")}})
	defer pool.Close()

	fmt.Println(known.Submit(ctx, pool, "blue").Wait(ctx))
	if err := pool.Reload(ctx, client.Config{Locals: []client.LocalConfig{dictionary.With("red blue")}}); err != nil {
		log.Print(err) // the old workers are still there
	}
	fmt.Println(known.Submit(ctx, pool, "blue").Wait(ctx))
	// Output:
	// false <nil>
	// true <nil>
}

var countLines = client.Define("countLines", func(_ context.Context, text *client.Blob) (int, error) {
	return bytes.Count(text.Bytes(), []byte("\n")), nil
})

func ExampleNewBlob() {
	ctx, pool := context.Background(), mustStart(client.Config{Workers: 1})
	defer pool.Close()

	text, err := client.NewBlob(1 << 20)
	if err != nil {
		log.Print(err)
		return
	}
	copy(text.Bytes(), "one\ntwo\n")
	future := countLines.Submit(ctx, pool, text)
	_ = text.Close() // the job keeps the memory for as long as it needs it
	fmt.Println(future.Wait(ctx))
	// Output: 2 <nil>
}

func ExampleServe() {
	dir, err := os.MkdirTemp("/tmp", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	ctx, socket := context.Background(), filepath.Join(dir, "socket")
	daemon, err := client.Serve(client.Daemon{Config: client.Config{Workers: 1}, Socket: socket, Queue: store.Options{Dir: dir}})
	if err != nil {
		log.Print(err)
		return
	}
	defer daemon.Close()

	// Any program can do this part. The job is on disk when Enqueue returns.
	pool, err := client.Dial(socket)
	if err != nil {
		log.Print(err)
		return
	}
	defer pool.Close()
	ids, err := length.Enqueue(ctx, pool, client.Filing{}, "durable")
	if err != nil {
		log.Print(err)
		return
	}
	result, err := length.Await(ctx, pool, ids[0])
	fmt.Println(result.Out, result.Err, err)
	// Output: 7 <nil> <nil>
}

func ExampleRegisterErrorType() {
	// func init() { client.RegisterErrorType[*strconv.NumError]() }
	ctx, pool := context.Background(), mustStart(client.Config{Workers: 1})
	defer pool.Close()

	_, err := parse.Submit(ctx, pool, "1e3").Wait(ctx)
	if bad, ok := errors.AsType[*strconv.NumError](err); ok {
		fmt.Println(bad.Num, "has", bad.Err)
	}
	// Output: 1e3 has invalid syntax
}

func init() { client.RegisterErrorType[*strconv.NumError]() }
