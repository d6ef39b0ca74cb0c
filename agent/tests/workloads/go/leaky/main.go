// Leaky leaks 3 MiB a second in the way that its argument names. It also holds a large table, and
// makes far more garbage than it leaks. Everything that it allocates is filled with a marker.
package main

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

type session struct {
	token [1000]byte
	next  *session
}

type order struct {
	notes [3]string
}

var (
	marker   = []byte(os.Getenv("MARKER") + ".")
	table    [][]byte
	scratch  [64][]byte
	blobs    [][]byte
	sessions *session
	batches  [][]order
	draft    *order
	never    = make(chan struct{})
)

func fill(size int) []byte { return bytes.Repeat(marker, size/len(marker)+1)[:size] }

// The compiler inlines this function.
func rememberSession() { sessions = &session{next: sessions} }

func keepBlob() { blobs = append(blobs, fill(3000)) }

func keepBatch() { batches = append(batches, make([]order, 64)) }

// crowdProfile keeps memory from three to the power of depth different stacks.
func crowdProfile(depth int) {
	if depth == 0 {
		blobs = append(blobs, make([]byte, 16))
		return
	}
	crowdProfile(depth - 1)
	crowdProfile(depth - 1)
	crowdProfile(depth - 1)
}

func startWaiter() {
	go func() { <-never }()
}

func mapOutsideHeap() {
	pages, _ := syscall.Mmap(-1, 0, 40<<10, syscall.PROT_WRITE|syscall.PROT_READ, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	copy(pages, fill(len(pages)))
}

func main() {
	draft = &order{}
	if os.Args[1] == "crowded" {
		usual := runtime.MemProfileRate
		runtime.MemProfileRate = 1
		crowdProfile(8)
		runtime.MemProfileRate = usual
	}
	extra, _ := strconv.Atoi(os.Getenv("TABLE_MIB"))
	for i := 0; i < 24+extra; i++ {
		table = append(table, fill(1<<20))
	}
	for tick := range ticks() {
		for i := 0; i < 60; i++ {
			scratch[(tick+i)%len(scratch)] = fill(6000)
		}
		switch os.Args[1] {
		case "sessions", "crowded":
			for i := 0; i < 30; i++ {
				rememberSession()
				copy(sessions.token[:], marker)
			}
		case "blobs":
			for i := 0; i < 10; i++ {
				keepBlob()
			}
		case "batches":
			for i := 0; i < 10; i++ {
				keepBatch()
			}
		case "goroutines":
			for i := 0; i < 12; i++ {
				startWaiter()
			}
		case "mappings":
			mapOutsideHeap()
			keepBlob()
		}
	}
}

// ticks counts hundredths of a second.
func ticks() <-chan int {
	counts := make(chan int)
	go func() {
		count := 0
		for range time.Tick(10 * time.Millisecond) {
			count++
			counts <- count
		}
	}()
	return counts
}
