package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeinit/nodeinit/internal/cli/doctor"
	"github.com/nodeinit/nodeinit/internal/decision/startup"
	"github.com/nodeinit/nodeinit/test/lab"
	"github.com/nodeinit/nodeinit/test/lab/history"
)

func (n *node) wantHeldThenReleased(svc *service) {
	n.s.t.Helper()
	must(n.s.t, unless(capacity(n.wantHeld(svc.ID())) == startup.DefaultStartupMaxPods, "maxPods is not reduced"))
	svc.setReady(n, true)
	n.wantReleased("services are healthy")
}

// As kubeadm's packages leave it: kubelet is enabled, and crashes until the join has written its files.
const kubeadmDropIn = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
`

// bootForKubeadm returns a machine that has yet to join.
func (s *scenario) bootForKubeadm(options ...nodeOption) *node {
	n := s.boot(append(options, withUserData(idleUserData), withKubeletFlags("--node-labels="+poolLabel+"="+s.name),
		withFile(lab.KubeletUnitPath+".d/10-kubeadm.conf", kubeadmDropIn))...)
	n.awaitBoot()
	n.run("rm", lab.BootstrapKubeconfigPath, "/etc/kubernetes/pki/ca.crt")
	n.run("systemctl", "enable", "--now", "kubelet")
	return n
}

func TestKubeadmJoin(t *testing.T) {
	s := newScenario(t, ownCluster)
	svc := s.service("cni", unready)
	first := s.bootForKubeadm()
	join, err := s.cluster.PrepareKubeadmJoin(s.ctx, first.readFile(lab.KubeletConfigPath))
	must(t, err)

	first.run(lab.BinaryPath, "install", "--start")
	first.wantStatus("join the node to its cluster")
	first.run(join...)
	first.wantHeldThenReleased(svc)

	t.Log("installed after the join, it adopts the node")
	second := s.bootForKubeadm(waive("it joins without nodeinit", history.NoGap))
	second.run(join...)
	second.wantReady()
	pid := second.unit("kubelet", "MainPID")
	second.run(lab.BinaryPath, "install", "--start")
	second.wantReleased("Adopted")
	must(t, unless(second.unit("kubelet", "MainPID") == pid, "kubelet was restarted"))

	t.Log("from the example's user data, on an image with no nodeinit")
	third := s.bootForKubeadm(withoutBinary)
	example, _, _ := strings.Cut(s.paste("kubeadm", configText(""), "user-data"), "kubeadm join")
	third.writeFile(lab.UserDataPath, example+strings.Join(join, " ")+"\n")
	third.run("cloud-init", "clean")
	must(t, third.PowerOff())
	third.powerOn()
	third.wantHeldThenReleased(svc)
}

func TestAKubeletUnitThatIsWrittenLater(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]string{"and left": "true", "and started": "systemctl daemon-reload && systemctl start kubelet"} {
		t.Run(name, func(t *testing.T) {
			s := newScenario(t)
			svc := s.service("cni", unready)
			n := s.boot(withUserData("#cloud-config\nruncmd:\n  - [mv, " + lab.KubeletUnitPath + ", /root/unit]\n  - [nodeinit, install, --start]\n"))
			n.wantStatus("has no unit kubelet.service")
			n.run("sh", "-c", "mv /root/unit "+lab.KubeletUnitPath+" && "+then)
			n.wantHeldThenReleased(svc)
		})
	}
}

// The hook must find Karpenter, and a taint that its NodePool declares, in kubelet's real arguments.
func TestKarpenter(t *testing.T) {
	t.Parallel()
	const unregistered = "karpenter.sh/unregistered"
	t.Run("declared", func(t *testing.T) {
		s := newScenario(t)
		svc := s.service("cni", unready)
		n := s.boot(withKubeletFlags("--register-with-taints=" + unregistered + ":NoExecute," + history.StartupKey + ":NoSchedule"))
		n.wantHeld("Karpenter: has not registered")
		n.update(func(object *corev1.Node) {
			object.Labels["karpenter.sh/registered"] = "true"
			object.Spec.Taints = slices.DeleteFunc(object.Spec.Taints, func(t corev1.Taint) bool { return t.Key == unregistered })
		})
		n.wantHeldAtFullCapacity(svc, "Karpenter")
	})
	t.Run("not declared", func(t *testing.T) {
		s := newScenario(t)
		s.service("cni", unready)
		n := s.boot(withKubeletFlags("--register-with-taints="+unregistered+":NoExecute"), waive("nodeinit only observes", history.NoGap))
		n.wantEvent("OnlyObserving", "startupTaints")
		must(t, n.isOpen(n.object()))
		must(t, unless(!strings.Contains(n.readFile("/run/nodeinit/kubelet.env"), "--"), "kubelet has flags from nodeinit"))
	})
}

func TestKubeletIsNotStartedAheadOfCloudInit(t *testing.T) {
	s := newScenario(t)
	n := s.boot(expectVendorTaints("dedicated:NoSchedule"), withUserData(lab.NodeinitUserData+`  - until [ -e /run/go-on ]; do sleep 0.1; done
  - echo KUBELET_EXTRA_ARGS=--register-with-taints=dedicated=db:NoSchedule >`+lab.KubeletEnvPath+`
  - [systemctl, enable, --now, --no-block, kubelet]
`))
	n.wantStatus("is not started until cloud-init has finished")
	n.wantKubeletOff(3 * time.Second)
	n.run("touch", "/run/go-on")
	n.wantReleased()

	t.Log("nor after a reboot, once the operator has disabled it")
	n.run("systemctl", "disable", "kubelet")
	must(t, n.PowerOff())
	n.powerOn()
	n.awaitBoot()
	n.wantKubeletOff(3 * time.Second)
	n.wantStatus("systemctl enable --now kubelet")
}

func (n *node) wantKubeletOff(period time.Duration) {
	n.s.t.Helper()
	n.s.consistently("kubelet to stay off", period, func() error { return unless(n.unit("kubelet", "ActiveState") == "inactive", "it has started") })
}

func TestUserDataCanWaitForTheRelease(t *testing.T) {
	s := newScenario(t)
	n := s.boot(withUserData(lab.NodeinitUserData + "  - [nodeinit, status, --watch]\n"))
	n.wantReleased()
	n.awaitBoot()
}

// withExecPlugin gives kubelet no bootstrap token, and a kubeconfig whose plugin works only in kubelet's environment.
func (s *scenario) withExecPlugin(name string) nodeOption {
	identity, err := s.cluster.NodeIdentity(s.name + "-" + name)
	must(s.t, err)
	return func(spec *nodeSpec) {
		for _, option := range []nodeOption{
			withName(s.name + "-" + name), withKubeletFlags("--bootstrap-kubeconfig="),
			withFile(lab.KubeletUnitPath+".d/env.conf", "[Service]\nEnvironment=IDENTITY=/identity.json PATH=/opt/plugins:/usr/sbin:/usr/bin\n"),
			withFile("/opt/plugins/log-in", "#!/bin/sh\nexec cat \"$IDENTITY\"\n"),
			withFile("/identity.json", fmt.Sprintf(`{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential",
				"status": {"clientCertificateData": %q, "clientKeyData": %q}}`, identity.CertData, identity.KeyData)),
			withFile("/etc/kubernetes/kubelet.conf", `{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
  clusters: [{name: a, cluster: {server: "`+identity.Host+`", certificate-authority: /etc/kubernetes/pki/ca.crt}}],
  users: [{name: a, user: {exec: {apiVersion: client.authentication.k8s.io/v1, command: log-in, interactiveMode: Never}}}]}`),
		} {
			option(spec)
		}
	}
}

func TestAnExecPluginGetsKubeletsEnvironment(t *testing.T) {
	s := newScenario(t)
	n := s.boot(s.withExecPlugin("exec"))
	n.wantReleased()
	n.wantFinding("kubelet's credentials", doctor.OK)
}

func TestANodeWhoseHookFailedIsHeld(t *testing.T) {
	t.Parallel()
	for why, userData := range map[string]string{
		"no space left": `[mkdir, /run/nodeinit], "mount -t tmpfs -o size=4k none /run/nodeinit && fallocate -l 4k /run/nodeinit/filler",
  [nodeinit, install, --start], [systemctl, start, kubelet]`,
		"binary could not be run": `[nodeinit, install], [chmod, -x, ` + lab.BinaryPath + `], [systemctl, start, kubelet]`,
	} {
		t.Run(why, func(t *testing.T) {
			s := newScenario(t)
			svc := s.service("cni", unready)
			n := s.boot(withUserData("#cloud-config\nruncmd: ["+userData+"]\n"), waive("the hook fails", history.NoGap))
			n.object()
			n.run("chmod", "+x", lab.BinaryPath)
			n.wantStatusTaint("without nodeinit's hook", why, svc.ID())
			n.wantWarning("RegisteredUntainted", why)
			crowd := s.crowd(2)
			crowd.wantPending()
			svc.setReady(n, true)
			n.wantReleased("services are healthy")
			crowd.wantRunning()
		})
	}
}
