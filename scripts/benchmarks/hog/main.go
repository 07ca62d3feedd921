// Command hog is a job of the resources suite.
//
//	hog MEGABYTES MILLISECONDS STARTS_FILE
//
// notes its start in the file, touches that much memory at 1 GB a second, keeps it for
// that long, and exits. Time for which it is stopped does not count.
package main

import (
	"log"
	"os"
	"strconv"
	"syscall"
	"time"
)

const megabyte = 1_000_000

func main() {
	megabytes, _ := strconv.Atoi(os.Args[1])
	milliseconds, _ := strconv.Atoi(os.Args[2])
	starts, err := os.OpenFile(os.Args[3], os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err == nil {
		_, err = starts.WriteString("\n")
	}
	if err != nil {
		log.Fatal(err)
	}
	memory, err := syscall.Mmap(-1, 0, megabytes*megabyte, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		log.Fatal(err)
	}
	const step = 4 * megabyte // in 4 ms
	for from := 0; from < len(memory); from += step {
		began := time.Now()
		for at := from; at < min(from+step, len(memory)); at += 4096 {
			memory[at] = 1
		}
		time.Sleep(4*time.Millisecond - time.Since(began))
	}
	for ; milliseconds > 0; milliseconds -= 50 {
		time.Sleep(time.Duration(min(milliseconds, 50)) * time.Millisecond)
	}
}
