// Command asynq is the peer of the daemon. It is a module of its own, so that
// bossworker does not depend on asynq.
//
//	asynq JOBS APPENDFSYNC
//
// starts a Redis with that setting, enqueues tiny jobs from 64 goroutines, waits
// until every result is stored, and prints jobs a second. The results are checked
// after the clock has stopped.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/hibiken/asynq"
)

const goroutines = 64

func main() {
	jobs, err := strconv.Atoi(os.Args[1])
	if err == nil {
		err = run(jobs, os.Args[2])
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(jobs int, appendfsync string) error {
	dir, err := os.MkdirTemp("", "redis")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	redis := asynq.RedisClientOpt{Network: "unix", Addr: filepath.Join(dir, "socket"), PoolSize: 2 * goroutines}
	server := exec.Command("redis-server", "--port", "0", "--unixsocket", redis.Addr, "--dir", dir,
		"--save", "", "--appendonly", "yes", "--appendfsync", appendfsync)
	if err := server.Start(); err != nil {
		return err
	}
	defer server.Wait()
	defer server.Process.Kill()
	for limit := time.Now().Add(10 * time.Second); time.Now().Before(limit); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(redis.Addr); err == nil {
			break
		}
	}

	handled := make(chan struct{}, jobs)
	workers := asynq.NewServer(redis, asynq.Config{Concurrency: goroutines, TaskCheckInterval: time.Millisecond, LogLevel: asynq.FatalLevel})
	err = workers.Start(asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		defer func() { handled <- struct{}{} }()
		n, _ := strconv.Atoi(string(task.Payload()))
		_, err := task.ResultWriter().Write(strconv.AppendInt(nil, int64(n*n), 10))
		return err
	}))
	if err != nil {
		return err
	}
	defer workers.Shutdown()

	start := time.Now()
	if err := enqueue(asynq.NewClient(redis), jobs); err != nil {
		return err
	}
	for range jobs {
		<-handled
	}
	fmt.Println(float64(jobs) / time.Since(start).Seconds())
	workers.Shutdown()
	return check(asynq.NewInspector(redis), jobs)
}

func enqueue(client *asynq.Client, jobs int) error {
	var wg sync.WaitGroup
	errs := make([]error, goroutines)
	for g := range goroutines {
		wg.Go(func() {
			for n := g; n < jobs && errs[g] == nil; n += goroutines {
				_, errs[g] = client.Enqueue(asynq.NewTask("square", []byte(strconv.Itoa(n))), asynq.Retention(time.Hour), asynq.MaxRetry(0))
			}
		})
	}
	wg.Wait()
	return errors.Join(errs...)
}

func check(inspector *asynq.Inspector, jobs int) error {
	tasks, err := inspector.ListCompletedTasks("default", asynq.PageSize(jobs))
	if err != nil || len(tasks) != jobs {
		return errors.Join(fmt.Errorf("%d of %d results are stored", len(tasks), jobs), err)
	}
	for _, task := range tasks {
		if n, _ := strconv.Atoi(string(task.Payload)); string(task.Result) != strconv.Itoa(n*n) {
			return fmt.Errorf("the square of %d is not %s", n, task.Result)
		}
	}
	return nil
}
