// Workload is the program in every image of the lab. With no flags it is a pause container.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

func main() {
	var g gate
	burn := flag.Duration("burn", 0, "CPU time to use up before anything else")
	exit := flag.Int("exit", -1, "end with this status instead of serving")
	after := flag.Duration("after", 0, "how long to wait before that")
	httpAddress := flag.String("http", "", "address that answers 200 while ready, else 503")
	tcpAddress := flag.String("tcp", "", "address that accepts connections only while ready")
	flag.StringVar(&g.path, "gate", "", "file that overrides -ready with true or false")
	flag.BoolVar(&g.fallback, "ready", true, "readiness while the gate says nothing")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	for ctx.Err() == nil && cpuUsed() < *burn {
		continue // Asking is the work.
	}
	if *exit >= 0 {
		time.Sleep(*after)
		os.Exit(*exit)
	}
	if *httpAddress != "" {
		go func() { log.Fatal(http.ListenAndServe(*httpAddress, g)) }()
	}
	if *tcpAddress != "" {
		go func() { log.Fatal(g.serveTCP(*tcpAddress)) }()
	}
	<-ctx.Done()
	stop()
}

func cpuUsed() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		log.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// gate lets a test flip one service on one node, through a file on that node.
type gate struct {
	path     string
	fallback bool
}

func (g gate) open() bool {
	content, _ := os.ReadFile(g.path) // No file, no override.
	switch strings.TrimSpace(string(content)) {
	case "true":
		return true
	case "false":
		return false
	}
	return g.fallback
}

func (g gate) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if !g.open() {
		http.Error(w, "the gate is shut", http.StatusServiceUnavailable)
	}
}

func (g gate) serveTCP(address string) error {
	const poll = 100 * time.Millisecond
	for {
		for !g.open() {
			time.Sleep(poll)
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		go func() {
			for g.open() {
				time.Sleep(poll)
			}
			listener.Close()
		}()
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}
}
