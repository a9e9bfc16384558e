package systemd

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"
)

// fakeSystemd speaks the protocol of systemd's private socket: no bus, and every
// signal to every connection.
type fakeSystemd struct {
	mu         sync.Mutex
	conns      []net.Conn
	properties map[string]any // nil: no unit exists
	jobResult  string         // "": jobs never end
	calls      []string       // those that change something
}

func (f *fakeSystemd) start(t *testing.T) (context.Context, *Manager) {
	t.Helper()
	dir, err := os.MkdirTemp("", "sd") // a test's name can be too long for a socket
	must(t, err)
	listener, err := net.Listen("unix", dir+"/private")
	must(t, err)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go f.serve(conn)
		}
	}()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	// The connection must outlive the context that it was made with.
	dialCtx, dialed := context.WithCancel(ctx)
	m, err := connect(dialCtx, dir+"/private")
	dialed()
	t.Cleanup(func() { cancel(); _ = listener.Close(); _ = os.RemoveAll(dir) })
	must(t, err)
	t.Cleanup(m.Close)
	return ctx, m
}

func (f *fakeSystemd) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// reexec drops every connection.
func (f *fakeSystemd) reexec() {
	for _, conn := range f.conns {
		_ = conn.Close()
	}
	f.conns = nil
}

func (f *fakeSystemd) serve(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	for _, answer := range []string{"REJECTED EXTERNAL\r\n", "OK 0123\r\n", "ERROR\r\n", ""} {
		if _, err := in.ReadString('\n'); err != nil {
			return
		}
		_, _ = io.WriteString(conn, answer)
	}
	f.locked(func() { f.conns = append(f.conns, conn) })
	for {
		call, err := dbus.DecodeMessage(in)
		if err != nil {
			return
		}
		f.locked(func() { f.answer(conn, call) })
	}
}

func (f *fakeSystemd) answer(conn net.Conn, call *dbus.Message) {
	const job = dbus.ObjectPath(managerPath + "/job/1")
	headers := map[dbus.HeaderField]dbus.Variant{dbus.FieldReplySerial: dbus.MakeVariant(call.Serial())}
	reply := func(body ...any) { write(conn, dbus.TypeMethodReply, headers, body) }
	member, _ := call.Headers[dbus.FieldMember].Value().(string)
	switch {
	case member == "GetAll":
		properties := map[string]dbus.Variant{"LoadState": dbus.MakeVariant("not-found")}
		for name, value := range f.properties {
			properties[name] = dbus.MakeVariant(value)
		}
		reply(properties)
		if f.properties == nil {
			f.emit(managerPath, managerIface+".UnitNew", "kubelet.service", kubeletPath)
			f.emit(managerPath, managerIface+".UnitRemoved", "kubelet.service", kubeletPath)
		}
	case strings.HasSuffix(member, "Unit") && f.properties == nil:
		headers[dbus.FieldErrorName] = dbus.MakeVariant(busName + ".NoSuchUnit")
		write(conn, dbus.TypeError, headers, []any{"Unit not found."})
	case member == "StartUnit", member == "RestartUnit", member == "StopUnit":
		f.calls = append(f.calls, member)
		reply(job)
		if f.jobResult != "" {
			f.emit(managerPath, managerIface+".JobRemoved", uint32(1), job, call.Body[0], f.jobResult)
		}
	case member == "ResetFailedUnit", member == "Reload":
		f.calls = append(f.calls, member)
		reply()
	default:
		reply()
	}
}

func (f *fakeSystemd) emit(path dbus.ObjectPath, name string, body ...any) {
	dot := strings.LastIndex(name, ".")
	for _, conn := range f.conns {
		write(conn, dbus.TypeSignal, map[dbus.HeaderField]dbus.Variant{
			dbus.FieldPath: dbus.MakeVariant(path), dbus.FieldInterface: dbus.MakeVariant(name[:dot]), dbus.FieldMember: dbus.MakeVariant(name[dot+1:]),
		}, body)
	}
}

func write(conn net.Conn, kind dbus.Type, headers map[dbus.HeaderField]dbus.Variant, body []any) {
	if len(body) > 0 {
		headers[dbus.FieldSignature] = dbus.MakeVariant(dbus.SignatureOf(body...))
	}
	_ = (&dbus.Message{Type: kind, Headers: headers, Body: body}).EncodeTo(conn, binary.LittleEndian) // the client may have gone
}
