package config

import (
	"cmp"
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

func (q Quantity) MarshalYAML() (any, error) { return q.String(), nil }

func (q *Quantity) parse(s string) error {
	// The pattern refuses two forms that ParseQuantity accepts: m (a thousandth), which here is a typo for M, and exponents, which can take minutes to parse.
	if regexp.MustCompile(`^\d{1,19}((\.\d{1,9})?([kMGTPE]|[KMGTPE]i))?$`).MatchString(s) {
		parsed, err := resource.ParseQuantity(s)
		if err == nil && parsed.CmpInt64(math.MaxInt64) < 0 {
			*q = Quantity(parsed.Value())
			return nil
		}
	}
	return fmt.Errorf("%s is not a quantity; write a number with an optional k, M, G, T, Ki, Mi, Gi or Ti, such as 5Gi", quote(s))
}

// Minimum is a share of a total, or a fixed amount. The zero value is always met.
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

func (m Minimum) MarshalYAML() (any, error) { return m.String(), nil }

// parse reads a percentage or a Quantity.
func (m *Minimum) parse(text string) error {
	*m = Minimum{}
	number, isPercent := strings.CutSuffix(text, "%")
	if !isPercent {
		if err := m.Amount.parse(text); err != nil {
			return fmt.Errorf("%w, or a percentage such as 10%%", err)
		}
		return nil
	}
	percent, err := strconv.ParseFloat(number, 64)
	if err != nil || strings.Trim(number, "0123456789.") != "" || percent >= 100 {
		return fmt.Errorf("%s is not a percentage below 100; write one such as 10%%", quote(text))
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

// StatusRange is an inclusive range of HTTP status codes.
type StatusRange struct{ From, To int }

// String is the range as it is written in a file.
func (r StatusRange) String() string {
	if r.From == r.To {
		return strconv.Itoa(r.From)
	}
	return fmt.Sprintf("%d-%d", r.From, r.To)
}

func (r StatusRange) MarshalYAML() (any, error) { return r.String(), nil }

// parse reads 200 or 200-299.
func (r *StatusRange) parse(text string) error {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	// Atoi returns 0 for text that is not a number, which is out of range.
	r.From, _ = strconv.Atoi(first)
	r.To, _ = strconv.Atoi(last)
	if r.From < 200 || r.To > 599 || r.From > r.To {
		return fmt.Errorf("%s is not a status from 200 to 599; write one as 200, a range as 200-299, or several as [200, 401]", quote(text))
	}
	return nil
}

// ConditionStatus is True, False or Unknown, as Kubernetes spells them.
type ConditionStatus string

func (ConditionStatus) choices() []string { return []string{"True", "False", "Unknown"} }

// parse accepts any case, since tools that rewrite YAML turn an unquoted False into false.
func (c *ConditionStatus) parse(text string) error {
	*c = ConditionStatus(text)
	if i := slices.IndexFunc(c.choices(), func(choice string) bool { return strings.EqualFold(text, choice) }); i >= 0 {
		*c = ConditionStatus(c.choices()[i])
	}
	return checkChoice(*c)
}

// highestMaxPods is the highest maxPods that a config may give. It is far above any real node's capacity, and well within kubelet's int32.
const highestMaxPods = 10000

// String is the value as it is written in a file.
func (m StartupMaxPods) String() string {
	return cmp.Or(map[StartupMaxPods]string{AutoMaxPods: "auto", NoReduction: "none"}[m], strconv.Itoa(int(m)))
}

func (m StartupMaxPods) MarshalYAML() (any, error) {
	if m > 0 {
		return int(m), nil
	}
	return m.String(), nil
}

func (m *StartupMaxPods) parse(text string) error {
	switch number, _ := strconv.Atoi(text); {
	case text == "auto":
		*m = AutoMaxPods
	case text == "none":
		*m = NoReduction
	case plainNumber.MatchString(text) && number <= highestMaxPods:
		*m = StartupMaxPods(number)
	default:
		return fmt.Errorf("%s is not a choice; use auto, none or a number from 1 to %d", quote(text), highestMaxPods)
	}
	return nil
}
