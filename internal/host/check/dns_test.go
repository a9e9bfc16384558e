package check

import (
	"encoding/binary"
	"net"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/net/dns/dnsmessage"
)

// answerDNS returns the packets with which the test's server answers a query.
func answerDNS(t *testing.T, query []byte, network string) (packets [][]byte) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		t.Error(err)
		return nil
	}
	send := func() {
		packet, err := m.Pack()
		if err != nil {
			t.Error(err)
		}
		packets = append(packets, packet)
	}
	m.Response = true
	question := m.Questions[0]
	record := func(body dnsmessage.ResourceBody) []dnsmessage.Resource {
		return []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: body}}
	}
	switch question.Name.String() {
	case "v4.test.":
		m.Answers = record(&dnsmessage.AResource{})
	case "v6.test.":
		if question.Type == dnsmessage.TypeAAAA {
			m.Answers = record(&dnsmessage.AAAAResource{})
		}
	case "alias.test.":
		m.Answers = record(&dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName("gone.test.")})
	case "big.test.":
		if m.Truncated = network == "udp"; !m.Truncated {
			m.Answers = record(&dnsmessage.AResource{})
		}
	case "stray.test.":
		m.ID, m.Answers = m.ID+1, record(&dnsmessage.AResource{})
		send()
		m.ID, m.Answers, m.RCode = m.ID-1, nil, dnsmessage.RCodeServerFailure
	case "noise.test.":
		return [][]byte{[]byte("noise")}
	case "silent.test.":
		return nil
	default:
		m.RCode = dnsmessage.RCodeNameError
	}
	send()
	return packets
}

func serveDNS(t *testing.T) net.Addr {
	tcp := listen(t, "tcp", "127.0.0.1:0")
	udp, err := net.ListenPacket("udp", tcp.Addr().String())
	for tries := 0; err != nil && tries < 10; tries++ { // The same port may be taken for UDP.
		tcp = listen(t, "tcp", "127.0.0.1:0")
		udp, err = net.ListenPacket("udp", tcp.Addr().String())
	}
	must(t, err)
	t.Cleanup(func() { _ = udp.Close() })
	go func() {
		for query := make([]byte, 512); ; {
			n, client, err := udp.ReadFrom(query)
			if err != nil {
				return
			}
			for _, packet := range answerDNS(t, query[:n], "udp") {
				_, _ = udp.WriteTo(packet, client)
			}
		}
	}()
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			query, _ := (&dns.Conn{Conn: conn}).ReadMsgHeader(nil)
			for _, packet := range answerDNS(t, query, "tcp") {
				_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(packet))), packet...))
			}
			_ = conn.Close()
		}
	}()
	return tcp.Addr()
}

func TestDNS(t *testing.T) {
	server := serveDNS(t)
	for name, want := range map[string]string{
		"v4.test":    "pass",
		"v4.test.":   "pass",
		"v6.test":    "pass",
		"big.test":   "pass",
		"alias.test": "fail: has no address for alias.test",
		"stray.test": "fail: answered SERVFAIL",
		"noise.test": "fail: cannot ask the DNS server",
		"localhost":  "fail: answered NXDOMAIN", // though /etc/hosts has it
	} {
		expect(t, build(t, Env{}, "dns: {name: %s, server: '%s'}", name, server), want)
	}
	expect(t, build(t, Env{}, "timeout: 50ms, dns: {name: silent.test, server: '%s'}", server), "fail: did not answer within 50ms")
}
