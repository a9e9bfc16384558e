package systemd

import (
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

func TestNotifier(t *testing.T) {
	socket := t.TempDir() + "/notify"
	conn, err := net.ListenPacket("unixgram", socket)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	t.Setenv("NOTIFY_SOCKET", socket)
	t.Setenv("WATCHDOG_USEC", "60000000")
	t.Setenv("WATCHDOG_PID", "")

	n := NewNotifier()
	if left := os.Getenv("NOTIFY_SOCKET") + os.Getenv("WATCHDOG_USEC"); left != "" || n.Interval() != 30*time.Second {
		t.Errorf("children would inherit %q; the interval is %v", left, n.Interval())
	}
	n.Ready()
	n.Status("waiting\nMAINPID=1\x1b\x00")
	n.Status("waiting MAINPID=1")
	n.Status("x" + strings.Repeat("é", 4000))
	n.Alive()
	for _, want := range []string{"READY=1", "STATUS=waiting MAINPID=1", "STATUS=x" + strings.Repeat("é", 511) + "...", "WATCHDOG=1"} {
		message := make([]byte, 4096)
		size, _, err := conn.ReadFrom(message)
		if got := string(message[:size]); err != nil || got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	if outside := NewNotifier(); outside.Interval() != 0 || outside.send("READY=1") {
		t.Error("a notifier without a socket is not idle")
	}
}
