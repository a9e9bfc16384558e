package check

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/nodeinit/nodeinit/internal/config"
)

type dnsCheck struct{ config.DNSCheck }

func (c dnsCheck) attempt(ctx context.Context) error {
	if c.Server != "" {
		return c.askServer(ctx)
	}
	_, err := new(net.Resolver).LookupHost(ctx, c.Name)
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookupProblem(lookup)
	}
	return err
}

// lookupProblem leaves out the server, which may rotate, and the local port.
func lookupProblem(err *net.DNSError) error {
	if err.IsNotFound {
		return fmt.Errorf("cannot resolve %s: no such name", err.Name)
	}
	return fmt.Errorf("cannot resolve %s: the name servers in /etc/resolv.conf fail or do not answer", err.Name)
}

// askServer does without net.Resolver, which would pass on a line in /etc/hosts though the server were down.
func (c dnsCheck) askServer(ctx context.Context) error {
	name, err := dnsmessage.NewName(strings.TrimSuffix(c.Name, ".") + ".")
	if err != nil {
		return unknownf("cannot ask for %s: %w", c.Name, err)
	}
	for _, record := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		question := dnsmessage.Question{Name: name, Type: record, Class: dnsmessage.ClassINET}
		answer, err := c.exchange(ctx, "udp", question)
		if err == nil && answer.Truncated {
			answer, err = c.exchange(ctx, "tcp", question)
		}
		switch {
		case err != nil:
			return fmt.Errorf("cannot ask the DNS server %s: %w", c.Address(), cause(err))
		case answer.RCode != dnsmessage.RCodeSuccess:
			return fmt.Errorf("the DNS server %s answered %s for %s", c.Address(), codeName(answer.RCode), c.Name)
		case slices.ContainsFunc(answer.Answers, func(r dnsmessage.Resource) bool { return r.Header.Type == record }):
			return nil
		}
	}
	return fmt.Errorf("the DNS server %s has no address for %s", c.Address(), c.Name)
}

func (c dnsCheck) exchange(ctx context.Context, network string, question dnsmessage.Question) (*dnsmessage.Message, error) {
	query := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: uint16(rand.Uint32()), RecursionDesired: true},
		Questions: []dnsmessage.Question{question},
	}
	packet, err := query.Pack()
	if err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, c.Address())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	if network == "tcp" {
		packet = append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...)
	}
	if _, err := conn.Write(packet); err != nil {
		return nil, err
	}
	for {
		if packet, err = readPacket(conn, network); err != nil {
			return nil, err
		}
		var answer dnsmessage.Message
		// A truncated answer may end in the middle of a record.
		if err := answer.Unpack(packet); err != nil && !answer.Truncated {
			return nil, errors.New("its answer is not a DNS message")
		}
		if answer.Response && answer.ID == query.ID {
			return &answer, nil
		}
	}
}

func readPacket(conn net.Conn, network string) ([]byte, error) {
	if network == "udp" {
		packet := make([]byte, 4096)
		n, err := conn.Read(packet)
		return packet[:n], err
	}
	var size uint16
	if err := binary.Read(conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	packet := make([]byte, size)
	_, err := io.ReadFull(conn, packet)
	return packet, err
}

// codeName uses the words that dig prints.
func codeName(code dnsmessage.RCode) string {
	switch code {
	case dnsmessage.RCodeNameError:
		return "NXDOMAIN (no such name)"
	case dnsmessage.RCodeServerFailure:
		return "SERVFAIL"
	case dnsmessage.RCodeRefused:
		return "REFUSED"
	default:
		return fmt.Sprintf("error %d", uint16(code))
	}
}

func (c dnsCheck) late(timeout time.Duration) error {
	if c.Server == "" {
		return fmt.Errorf("cannot resolve %s: the name servers in /etc/resolv.conf did not answer within %s", c.Name, timeout)
	}
	return noAnswer("the DNS server "+c.Address(), timeout)
}
