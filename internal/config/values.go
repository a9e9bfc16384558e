package config

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Quantity is a whole number, written as Kubernetes writes it: 8, 100k or 5Gi.
type Quantity int64

// String picks the shorter of the decimal and the binary form.
func (q Quantity) String() string {
	decimal := resource.NewQuantity(int64(q), resource.DecimalSI).String()
	if binary := resource.NewQuantity(int64(q), resource.BinarySI).String(); len(binary) < len(decimal) {
		return binary
	}
	return decimal
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (q *Quantity) UnmarshalText(text []byte) error {
	s := string(text)
	// The library also takes m, a thousandth, which is a slip for M here, and exponents, which can take it minutes.
	if regexp.MustCompile(`^\d{1,19}((\.\d{1,9})?([kMGTPE]|[KMGTPE]i))?$`).MatchString(s) {
		parsed, err := resource.ParseQuantity(s)
		if err == nil && parsed.CmpInt64(math.MaxInt64) < 0 {
			*q = Quantity(parsed.Value())
			return nil
		}
	}
	return fmt.Errorf("%s is not a quantity; write a number with an optional k, M, G, T, Ki, Mi, Gi or Ti, such as 5Gi", quote(s))
}

// Minimum is a share of a total, or a fixed amount. The zero value asks for nothing.
type Minimum struct {
	Percent float64
	Amount  Quantity
}

// Met reports whether free, out of total, is enough.
func (m Minimum) Met(free, total uint64) bool {
	return free >= uint64(m.Amount) && float64(free)*100 >= m.Percent*float64(total)
}

// String is the minimum as it is written in a file.
func (m Minimum) String() string {
	if m.Percent > 0 {
		return strconv.FormatFloat(m.Percent, 'f', -1, 64) + "%"
	}
	return m.Amount.String()
}

// UnmarshalText reads a percentage or a Quantity.
func (m *Minimum) UnmarshalText(text []byte) error {
	*m = Minimum{}
	number, isPercent := strings.CutSuffix(string(text), "%")
	if !isPercent {
		if err := m.Amount.UnmarshalText(text); err != nil {
			return fmt.Errorf("%w, or a percentage such as 10%%", err)
		}
		return nil
	}
	percent, err := strconv.ParseFloat(number, 64)
	if err != nil || strings.Trim(number, "0123456789.") != "" || percent >= 100 {
		return fmt.Errorf("%s is not a percentage below 100; write one such as 10%%", quote(string(text)))
	}
	m.Percent = percent
	return nil
}

// Statuses are the HTTP status codes that pass. A file may give one without a list around it.
type Statuses []StatusRange

// Allow reports whether the code passes.
func (s Statuses) Allow(code int) bool {
	return slices.ContainsFunc(s.orDefault(), func(r StatusRange) bool { return r.From <= code && code <= r.To })
}

// String lists the codes for a message.
func (s Statuses) String() string {
	var ranges []string
	for _, r := range s.orDefault() {
		ranges = append(ranges, r.String())
	}
	return oneOf(ranges)
}

func (s Statuses) orDefault() Statuses {
	if len(s) == 0 {
		return Statuses{{200, 399}}
	}
	return s
}

// StatusRange is a run of HTTP status codes, with both of its ends.
type StatusRange struct{ From, To int }

// String is the range as it is written in a file.
func (r StatusRange) String() string {
	if r.From == r.To {
		return strconv.Itoa(r.From)
	}
	return fmt.Sprintf("%d-%d", r.From, r.To)
}

// UnmarshalText reads 200 or 200-299.
func (r *StatusRange) UnmarshalText(text []byte) error {
	first, last, isRange := strings.Cut(string(text), "-")
	if !isRange {
		last = first
	}
	// What is not a number reads as 0, which is out of range.
	r.From, _ = parseInt(first)
	r.To, _ = parseInt(last)
	if r.From < 200 || r.To > 599 || r.From > r.To {
		return fmt.Errorf("%s is not a status from 200 to 599; write one as 200, a range as 200-299, or several as [200, 401]", quote(string(text)))
	}
	return nil
}

// ConditionStatus is True, False or Unknown, as Kubernetes spells them.
type ConditionStatus string

// UnmarshalText takes any case, since tools that rewrite YAML turn an unquoted False into false.
func (c *ConditionStatus) UnmarshalText(text []byte) error {
	choices := []string{"True", "False", "Unknown"}
	for _, choice := range choices {
		if strings.EqualFold(string(text), choice) {
			*c = ConditionStatus(choice)
			return nil
		}
	}
	return checkChoice(string(text), choices)
}
