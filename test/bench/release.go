package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeinit/nodeinit/internal/host/systemd"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

// release measures the last step of a boot, and what nodeinit adds to each start of kubelet and each reload of systemd.
func release(ctx context.Context, cluster *lab.Cluster, o options) error {
	const services = 7
	for i := range services {
		s := lab.Service{Namespace: metav1.NamespaceSystem, Name: fmt.Sprint("service-", i), Image: lab.AppImage, Port: 9000 + i}
		if _, err := cluster.Client.AppsV1().DaemonSets(s.Namespace).Create(ctx, s.DaemonSet(), metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	times := map[string][]time.Duration{}
	for round := range o.rounds {
		for _, limit := range []string{"none", "auto"} {
			node, err := cluster.NewNode(lab.NodeOptions{Name: fmt.Sprint(limit, round), Files: map[string]lab.File{
				lab.ConfigPath: configFile("maxPods: {startup: " + limit + "}\nchecks: [{name: last, file: {path: /run/last}}]"),
			}})
			if err != nil {
				return err
			}
			noticed, lift, err := timeRelease(ctx, cluster, node, services+1)
			times["noticed"], times[limit] = append(times["noticed"], noticed), append(times[limit], lift)
			if err := errors.Join(err, timePrograms(ctx, node, times), remove(ctx, cluster, node)); err != nil {
				return err
			}
		}
	}
	fmt.Println("| Step | Median (spread) |\n| --- | --- |")
	for _, line := range [][2]string{
		{"noticed", "From a file's creation to its check passing"},
		{"none", "From the last check passing to the taint gone, with maxPods not reduced"},
		{"auto", "The same with a restart to restore maxPods"},
		{"hook", "`kubelet-args`"}, {"generator", "The generator"}, {"kubelet", "`kubelet --version`, for comparison"},
	} {
		fmt.Printf("| %s | %s |\n", line[1], spread(times[line[0]]))
	}
	binary, err := os.Stat(os.Getenv("NODEINIT_BINARY"))
	if err == nil {
		fmt.Printf("\nThe binary: %.1f MB.\n", float64(binary.Size())/1e6)
	}
	return nil
}

func timeRelease(ctx context.Context, cluster *lab.Cluster, node *lab.Node, pods int) (noticed, lift time.Duration, err error) {
	recorder, err := cluster.Record(ctx, node.Name, history.Expectations{})
	if err != nil {
		return 0, 0, err
	}
	defer recorder.Stop()
	if err := node.PowerOn(ctx); err != nil {
		return 0, 0, err
	}
	if err := await(ctx, "the services", func() bool { return len(firstReady(recorder.History())) == pods }); err != nil {
		return 0, 0, err
	}
	created := time.Now()
	if err := os.WriteFile(node.Path("/run/last"), nil, 0o644); err != nil {
		return 0, 0, err
	}
	if err := await(ctx, "the release", func() bool { return !lifted(recorder.History()).IsZero() }); err != nil {
		return 0, 0, err
	}
	status, err := statusOf(ctx, node)
	for _, span := range status.Timeline {
		if passed := at(status, span.End); span.Name == "check last" {
			noticed, lift = passed.Sub(created), lifted(recorder.History()).Sub(passed)
		}
	}
	return noticed, lift, err
}

// timePrograms adds the mean of 20 runs of each.
func timePrograms(ctx context.Context, node *lab.Node, times map[string][]time.Duration) error {
	const runs = 20
	for name, argv := range map[string][]string{
		"hook":      {lab.BinaryPath, "kubelet-args", "--", "/usr/bin/kubelet", "--config=" + lab.KubeletConfigPath, "--kubeconfig=/etc/kubernetes/kubelet.conf"},
		"generator": {"/etc/systemd/system-generators/" + systemd.GeneratorName, "/tmp", "/tmp", "/tmp"},
		"kubelet":   {"kubelet", "--version"},
	} {
		script := fmt.Sprintf(`set -e; start=$(date +%%s%%N); for i in $(seq %d); do "$@" >/dev/null; done; echo $(($(date +%%s%%N) - start))`, runs)
		out, err := node.Output(ctx, append([]string{"sh", "-c", script, "sh"}, argv...)...)
		total, parseErr := strconv.ParseInt(strings.TrimSpace(out), 10, 64)
		if err := errors.Join(err, parseErr); err != nil {
			return err
		}
		times[name] = append(times[name], time.Duration(total/runs))
	}
	return nil
}
