package kubelet

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

type flag struct{ name, value string }

type flagList []flag

// last returns the value that wins when a flag is repeated.
func (l flagList) last(name string) string {
	for _, f := range slices.Backward(l) {
		if f.name == name {
			return f.value
		}
	}
	return ""
}

// parseFlags picks out the flags that Settings needs. It skips the other flags without knowing which are booleans: kubelet
// takes no positional arguments, so a word without dashes can only be a flag's value.
func parseFlags(args []string) (flagList, error) {
	known := new(Settings).setters()
	var flags flagList
	for i := 0; i < len(args) && args[i] != "--"; i++ {
		arg, isFlag := strings.CutPrefix(args[i], "--")
		name, value, hasValue := strings.Cut(arg, "=")
		name = strings.ReplaceAll(name, "_", "-")
		if !isFlag || known[name] == nil {
			continue
		}
		if !hasValue && name != "serialize-image-pulls" { // That is the only boolean among the known flags.
			if i++; i == len(args) {
				return flags, fmt.Errorf("cannot read kubelet's flag --%s: it has no value", name)
			}
			value = args[i]
		}
		flags = append(flags, flag{name, value})
	}
	return flags, nil
}

func (s *Settings) applyFlags(flags flagList) error {
	setters := s.setters()
	var errs []error
	for _, f := range flags {
		if err := setters[f.name](f.value); err != nil {
			errs = append(errs, fmt.Errorf("cannot read kubelet's flag --%s: %w", f.name, err))
		}
	}
	return errors.Join(errs...)
}

func (s *Settings) setters() map[string]func(string) error {
	readEarlier := func(string) error { return nil }
	tunesPulls := func(string) error { s.PullsTuned = true; return nil }
	return map[string]func(string) error{
		"config":                            readEarlier,
		"config-dir":                        readEarlier,
		"register-with-taints":              s.setTaints,
		"node-labels":                       s.addLabels,
		"max-pods":                          setInt(&s.MaxPods),
		"pods-per-core":                     setInt(&s.PodsPerCore),
		"image-gc-high-threshold":           setInt(&s.ImageGCHighPercent),
		"eviction-hard":                     setThresholds(&s.Eviction.Hard),
		"eviction-soft":                     setThresholds(&s.Eviction.Soft),
		"hostname-override":                 setString(&s.NodeName),
		"provider-id":                       setString(&s.ProviderID),
		"serialize-image-pulls":             tunesPulls,
		"registry-qps":                      tunesPulls,
		"registry-burst":                    tunesPulls,
		"kubeconfig":                        setString(&s.Kubeconfig),
		"bootstrap-kubeconfig":              setString(&s.BootstrapKubeconfig),
		"root-dir":                          setString(&s.RootDir),
		"pod-manifest-path":                 setString(&s.StaticPodPath),
		"container-runtime-endpoint":        setString(&s.RuntimeEndpoint),
		"image-service-endpoint":            setString(&s.ImageEndpoint),
		"image-credential-provider-config":  setString(&s.CredentialProviderConfig),
		"image-credential-provider-bin-dir": setString(&s.CredentialProviderBinDir),
	}
}

func setString(field *string) func(string) error {
	return func(value string) error {
		*field = value
		return nil
	}
}

func setInt(field *int) func(string) error {
	return func(value string) error {
		n, err := strconv.ParseInt(value, 0, 32) // any base, as in pflag
		if err != nil {
			return fmt.Errorf("%q is not a whole number", value)
		}
		*field = int(n)
		return nil
	}
}

// addLabels adds to the labels: unlike the other flags, this one accumulates.
func (s *Settings) addLabels(list string) error {
	for pair := range strings.SplitSeq(list, ",") {
		if pair == "" {
			continue
		}
		if s.Labels == nil {
			s.Labels = map[string]string{}
		}
		key, value, _ := strings.Cut(pair, "=")
		s.Labels[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return nil
}
