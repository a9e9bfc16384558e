package systemd

import (
	"net"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/coreos/go-systemd/v22/daemon"
)

// maxStatus keeps a message well below the 4096 bytes at which systemd drops it.
const maxStatus = 1024

// Notifier tells systemd how nodeinit is doing. Outside systemd it does nothing.
// It is safe for concurrent use.
type Notifier struct {
	socket   string
	watchdog time.Duration

	mu     sync.Mutex
	status string // the last status that was sent
}

// NewNotifier takes systemd's variables out of the environment, so that no check
// inherits them. Call it once.
func NewNotifier() *Notifier {
	n := &Notifier{socket: os.Getenv("NOTIFY_SOCKET")}
	_ = os.Unsetenv("NOTIFY_SOCKET")               // cannot fail on Linux
	n.watchdog, _ = daemon.SdWatchdogEnabled(true) // a malformed value is no watchdog
	return n
}

// Supervised reports whether systemd runs this process as a service. The socket alone does not show that, because the
// commands in user data inherit cloud-init's NOTIFY_SOCKET.
func (n *Notifier) Supervised() bool { return n.socket != "" && os.Getppid() == 1 }

// Ready ends the unit's start-up, and starts its watchdog.
func (n *Notifier) Ready() { n.send(daemon.SdNotifyReady) }

// Alive pings the watchdog.
func (n *Notifier) Alive() { n.send(daemon.SdNotifyWatchdog) }

// Interval is how often to call Alive: half the watchdog's limit, or 0 without one.
func (n *Notifier) Interval() time.Duration { return n.watchdog / 2 }

// Status sets the line that systemctl status shows.
func (n *Notifier) Status(line string) {
	// The line may contain a check's output, and systemd would read any text after a line break as another command.
	line = strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return -1
		}
		return r
	}, line)
	if len(line) > maxStatus {
		line = strings.ToValidUTF8(line[:maxStatus], "") + "..."
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if line != n.status && n.send("STATUS="+line) {
		n.status = line
	}
}

// send dials each time, because a daemon-reexec may replace the socket. A lost
// message needs no handling: systemd's timeouts and the next message cover it.
func (n *Notifier) send(message string) bool {
	if n.socket == "" {
		return false
	}
	conn, err := net.Dial("unixgram", n.socket)
	if err != nil {
		return false
	}
	defer conn.Close()
	if err := conn.SetWriteDeadline(time.Now().Add(5 * time.Second)); err != nil {
		return false
	}
	_, err = conn.Write([]byte(message))
	return err == nil
}
