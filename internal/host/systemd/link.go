package systemd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/nodeinit/nodeinit/internal/background"
)

const (
	// privateSocket needs root, but no D-Bus daemon, and carries every signal
	// without a subscription.
	privateSocket = "/run/systemd/private"

	busName      = "org.freedesktop.systemd1"
	managerPath  = "/org/freedesktop/systemd1"
	managerIface = busName + ".Manager"

	callTimeout = 30 * time.Second
)

// Manager is a connection to systemd that outlives a daemon-reexec. It is safe
// for concurrent use.
type Manager struct {
	socket string
	life   context.Context
	end    context.CancelFunc

	mu       sync.Mutex
	link     *link
	replaced chan struct{}            // closed when link is replaced
	watchers map[chan struct{}]string // maps each channel to the unit that it watches
}

// link is one connection, from its dial until systemd drops it.
type link struct {
	*sd.Conn
	bus     *dbus.Conn // the one that go-systemd takes signals from
	signals chan *dbus.Signal
	life    context.Context
	end     context.CancelFunc
}

// Connect connects to systemd. ctx bounds only the connecting; Close ends the connection.
func Connect(ctx context.Context) (*Manager, error) {
	return connect(ctx, privateSocket)
}

func connect(ctx context.Context, socket string) (*Manager, error) {
	m := &Manager{socket: socket, replaced: make(chan struct{}), watchers: map[chan struct{}]string{}}
	m.life, m.end = context.WithCancel(context.WithoutCancel(ctx))
	l, err := m.dial(ctx)
	if err != nil {
		m.end()
		return nil, fmt.Errorf("cannot connect to systemd, which takes root on a host that systemd booted: %w", err)
	}
	m.link = l
	go m.serve(l)
	return m, nil
}

// Close ends the connection and every call in progress.
func (m *Manager) Close() { m.end() }

func (m *Manager) dial(ctx context.Context) (*link, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	l := &link{signals: make(chan *dbus.Signal, 64)}
	l.life, l.end = context.WithCancel(m.life)
	// godbus closes a connection when its context ends. That is also the only
	// way to interrupt the handshake.
	keep := context.AfterFunc(ctx, l.end)
	var err error
	l.Conn, err = sd.NewConnection(func() (*dbus.Conn, error) {
		bus, err := handshake(l.life, m.socket)
		if err == nil {
			l.bus = bus
			context.AfterFunc(bus.Context(), l.end)
		}
		return bus, err
	})
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		l.end()
		return nil, err
	}
	l.bus.Signal(l.signals)
	return l, nil
}

func handshake(life context.Context, socket string) (*dbus.Conn, error) {
	bus, err := dbus.Dial("unix:path="+dbus.EscapeBusAddressValue(socket), dbus.WithContext(life))
	if err != nil {
		return nil, err
	}
	if err := bus.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))}); err != nil {
		return nil, err
	}
	// If systemd receives a call in the same read as the end of the handshake, the call can stay in its buffer until more
	// data arrives. So ping until systemd answers.
	for timeout := 2 * time.Millisecond; ; timeout = min(2*timeout, 100*time.Millisecond) {
		ctx, cancel := context.WithTimeout(life, timeout)
		err := bus.Object(busName, managerPath).CallWithContext(ctx, "org.freedesktop.DBus.Peer.Ping", 0).Err
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return bus, life.Err()
		}
	}
}

// serve passes signals on, and replaces the link whenever systemd drops it.
func (m *Manager) serve(l *link) {
	for {
		m.relay(l)
		if l = m.redial(); l == nil {
			return
		}
		m.mu.Lock()
		m.link = l
		close(m.replaced)
		m.replaced = make(chan struct{})
		m.mu.Unlock()
		m.wake(func(string) bool { return true }) // signals were missed meanwhile
	}
}

// redial retries until Close. It needs no deadline, because systemd is PID 1, and always comes back on a running host.
func (m *Manager) redial() *link {
	for delay := 20 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		select {
		case <-m.life.Done():
			return nil
		case <-time.After(delay):
		}
		if l, err := m.dial(m.life); err == nil {
			return l
		}
	}
}

// current returns a live link, and waits for one during a daemon-reexec.
func (m *Manager) current(ctx context.Context) (*link, error) {
	for {
		m.mu.Lock()
		l, replaced := m.link, m.replaced
		m.mu.Unlock()
		if l.life.Err() == nil && l.Connected() {
			return l, nil
		}
		select {
		case <-replaced:
		case <-m.life.Done():
			return nil, errors.New("the connection to systemd is closed")
		case <-ctx.Done():
			return nil, fmt.Errorf("still waiting for systemd at %s: %w", m.socket, context.Cause(ctx))
		}
	}
}

// Changes returns a channel that has a value whenever the unit may have changed
// since it was last read. It is never closed, and falls silent when ctx ends.
//
// systemd does not watch the disk: a new unit file shows only once something
// reloads systemd or starts the unit.
func (m *Manager) Changes(ctx context.Context, unit string) <-chan struct{} {
	changes := make(chan struct{}, 1)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watchers[changes] = unit
	context.AfterFunc(ctx, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.watchers, changes)
	})
	return changes
}

func (m *Manager) relay(l *link) {
	defer l.end()
	for {
		select {
		case signal, ok := <-l.signals:
			if !ok {
				return
			}
			m.wake(func(unit string) bool { return l.concerns(signal, unit) })
		case <-l.life.Done():
			return
		}
	}
}

func (m *Manager) wake(concerned func(unit string) bool) {
	m.mu.Lock()
	watchers := maps.Clone(m.watchers)
	m.mu.Unlock()
	for changes, unit := range watchers {
		if concerned(unit) {
			background.Signal(changes)
		}
	}
}

func (l *link) concerns(signal *dbus.Signal, unit string) bool {
	names := slices.ContainsFunc(signal.Body, func(v any) bool { s, _ := v.(string); return s == unit })
	switch signal.Name {
	case "org.freedesktop.DBus.Properties.PropertiesChanged":
		return string(signal.Path) == managerPath+"/unit/"+sd.PathBusEscape(unit)
	case managerIface + ".JobNew", managerIface + ".JobRemoved":
		return names
	case managerIface + ".Reloading", managerIface + ".UnitFilesChanged":
		return true
	case managerIface + ".UnitNew":
		// Asking about an absent or unused unit makes systemd load the unit, send UnitNew, and unload it again. Only a unit
		// that stays loaded has changed.
		return names && l.inMemory(unit)
	}
	return false
}

// inMemory asks about a unit without loading it.
func (l *link) inMemory(unit string) bool {
	ctx, cancel := context.WithTimeout(l.life, callTimeout)
	defer cancel()
	return !isNoSuchUnit(l.bus.Object(busName, managerPath).CallWithContext(ctx, managerIface+".GetUnit", 0, unit).Err)
}

func isNoSuchUnit(err error) bool {
	var refusal dbus.Error
	return errors.As(err, &refusal) && refusal.Name == busName+".NoSuchUnit"
}
