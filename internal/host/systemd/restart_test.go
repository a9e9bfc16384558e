package systemd

import (
	"strings"
	"testing"
)

func commandProperty(lines ...string) (commands [][]any) {
	for _, line := range lines {
		commands = append(commands, []any{"", strings.Fields(line)})
	}
	return commands
}

func TestWhatARestartSetsOff(t *testing.T) {
	for want, properties := range map[string]map[string]any{
		"": {
			"ExecStartPre": commandProperty("/bin/mkdir -p /a", "/sbin/iptables -P FORWARD ACCEPT -w 5", "/bin/mount --make-shared /a", "/bin/rm -f "+EnvFile, "timeout 20 nodeinit kubelet-args"),
			"WantedBy":     []string{"multi-user.target"}, "RuntimeDirectory": []string{"a"}, "RuntimeDirectoryPreserve": "restart",
		},
		`run its ExecStartPre, "/opt/pre-start"`:      {"ExecStartPre": commandProperty("/bin/true", "/opt/pre-start")},
		`run its ExecStartPre, "iptables -F"`:         {"ExecStartPre": commandProperty("iptables -F")},
		`run its ExecStartPost, "mount /dev/sdb /a"`:  {"ExecStartPost": commandProperty("mount /dev/sdb /a")},
		`run its ExecStop, "crictl rmp --all"`:        {"ExecStop": commandProperty("crictl rmp --all")},
		`run its ExecStopPost, "modprobe -r overlay"`: {"ExecStopPost": commandProperty("modprobe -r overlay")},
		`run its ExecCondition, "sh -c true"`:         {"ExecCondition": commandProperty("sh -c true")},
		"stop part.service":                           {"ConsistsOf": []string{"part.service"}},
		"stop agent.service":                          {"RequiredBy": []string{"agent.service"}},
		"start cleanup.service":                       {"OnSuccess": []string{"cleanup.service"}},
		"delete /run/cni":                             {"RuntimeDirectory": []string{"cni"}, "RuntimeDirectoryPreserve": "no"},
	} {
		if got := ownEffect(properties); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
