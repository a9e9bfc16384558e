package check

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/miekg/dns"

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

// lookupProblem returns a reason that stays the same between attempts. It leaves out the server, which may rotate, and the
// local port.
func lookupProblem(err *net.DNSError) error {
	if err.IsNotFound {
		return fmt.Errorf("cannot resolve %s: no such name", err.Name)
	}
	return fmt.Errorf("cannot resolve %s: the name servers in /etc/resolv.conf fail or do not answer", err.Name)
}

// askServer queries the configured server directly. net.Resolver would answer from /etc/hosts even if the server were down.
func (c dnsCheck) askServer(ctx context.Context) error {
	for _, record := range []uint16{dns.TypeA, dns.TypeAAAA} {
		query := new(dns.Msg).SetQuestion(dns.Fqdn(c.Name), record)
		answer, err := c.exchange(ctx, "udp", query)
		if answer != nil && answer.Truncated {
			answer, err = c.exchange(ctx, "tcp", query)
		}
		switch {
		case err != nil:
			return fmt.Errorf("cannot ask the DNS server %s: %w", c.Address(), cause(err))
		case answer.Rcode != dns.RcodeSuccess:
			return fmt.Errorf("the DNS server %s answered %s for %s", c.Address(), dns.RcodeToString[answer.Rcode], c.Name)
		case slices.ContainsFunc(answer.Answer, func(r dns.RR) bool { return r.Header().Rrtype == record }):
			return nil
		}
	}
	return fmt.Errorf("the DNS server %s has no address for %s", c.Address(), c.Name)
}

func (c dnsCheck) exchange(ctx context.Context, network string, query *dns.Msg) (*dns.Msg, error) {
	// Without Timeout, the library gives up after 2 s, whatever the check's timeout is.
	deadline, _ := ctx.Deadline()
	answer, _, err := (&dns.Client{Net: network, Timeout: time.Until(deadline), UDPSize: dns.DefaultMsgSize}).ExchangeContext(ctx, query, c.Address())
	return answer, err
}

func (c dnsCheck) late(timeout time.Duration) error {
	if c.Server == "" {
		return fmt.Errorf("cannot resolve %s: the name servers in /etc/resolv.conf did not answer within %s", c.Name, timeout)
	}
	return noAnswer("the DNS server "+c.Address(), timeout)
}
