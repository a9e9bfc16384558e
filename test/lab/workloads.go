package lab

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// ServiceLabel is on the pods of a Service, and holds its name.
	ServiceLabel = "lab/service"
	// CrowdLabel is on the pods of a Crowd, and holds its name.
	CrowdLabel = "lab/crowd"

	gateDir = "/var/lib/lab/gates"
)

// Service describes a node service: a DaemonSet on the host's network that tolerates everything.
type Service struct {
	Namespace, Name string
	NodeSelector    map[string]string
	// InitImage is optional.
	Image, InitImage string
	// Port answers the readiness probe. Each service of a node needs its own.
	Port int
	// Burn is the CPU time that it takes to start.
	Burn time.Duration
	// Unready keeps it from passing its probe on a node until Node.SetReady says otherwise.
	Unready bool
	// ProbePeriod is 1 s if not set.
	ProbePeriod time.Duration
}

// ID is "namespace/name".
func (s Service) ID() string { return s.Namespace + "/" + s.Name }

func (s Service) gate() string { return path.Join(gateDir, s.Namespace+"."+s.Name) }

// SetReady makes a service pass or fail its probe on this node. It lasts across reboots.
func (n *Node) SetReady(ctx context.Context, service Service, ready bool) error {
	// In one step, or the probe might find the file empty.
	if err := n.WriteFile(ctx, service.gate()+".new", File{Content: strconv.FormatBool(ready)}); err != nil {
		return err
	}
	_, err := n.Output(ctx, "mv", service.gate()+".new", service.gate())
	return err
}

// DaemonSet returns the object to create.
func (s Service) DaemonSet() *appsv1.DaemonSet {
	labels := map[string]string{ServiceLabel: s.Name}
	spec := podSpec(s.NodeSelector, corev1.Container{
		Name:  "main",
		Image: s.Image,
		Args:  []string{"-burn=" + s.Burn.String(), fmt.Sprint("-http=:", s.Port), "-gate=" + s.gate(), fmt.Sprint("-ready=", !s.Unready)},
		ReadinessProbe: &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(s.Port)}},
			PeriodSeconds: int32(cmp.Or(s.ProbePeriod, time.Second).Seconds()),
			// A test machine is busy: only the gate may fail the probe.
			TimeoutSeconds:   10,
			FailureThreshold: 1,
		},
		VolumeMounts: []corev1.VolumeMount{{Name: "gates", MountPath: gateDir, ReadOnly: true}},
	})
	spec.HostNetwork = true
	spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	spec.Volumes = []corev1.Volume{{Name: "gates", VolumeSource: corev1.VolumeSource{
		HostPath: &corev1.HostPathVolumeSource{Path: gateDir, Type: new(corev1.HostPathDirectoryOrCreate)},
	}}}
	if s.InitImage != "" {
		spec.InitContainers = []corev1.Container{{Name: "init", Image: s.InitImage, Args: []string{"-exit=0"}}}
	}
	return &appsv1.DaemonSet{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "DaemonSet"},
		ObjectMeta: metav1.ObjectMeta{Namespace: s.Namespace, Name: s.Name},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}
}

// Crowd describes workload pods, which tolerate nothing.
type Crowd struct {
	Namespace, Name string
	NodeSelector    map[string]string
	Size            int
	// Burn is the CPU time that each pod takes to start.
	Burn time.Duration
	// Probed pods are Ready only when they have started, as a probe finds each second.
	Probed bool
}

// ReplicaSet returns the object to create.
func (c Crowd) ReplicaSet() *appsv1.ReplicaSet {
	labels := map[string]string{CrowdLabel: c.Name}
	container := corev1.Container{Name: "main", Image: AppImage, Args: []string{"-burn=" + c.Burn.String()}}
	if c.Probed {
		container.Args = append(container.Args, "-http=:80")
		container.ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(80)}}, PeriodSeconds: 1, TimeoutSeconds: 10,
		}
	}
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.Name},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: new(int32(c.Size)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       podSpec(c.NodeSelector, container),
			},
		},
	}
}

func podSpec(nodeSelector map[string]string, container corev1.Container) corev1.PodSpec {
	return corev1.PodSpec{
		NodeSelector:                  nodeSelector,
		Containers:                    []corev1.Container{container},
		AutomountServiceAccountToken:  new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
	}
}

// CreateNamespace makes a namespace and waits until it can take pods.
func (c *Cluster) CreateNamespace(ctx context.Context, name string) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if _, err := c.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
		return err
	}
	return c.awaitServiceAccount(ctx, name)
}

func (c *Cluster) awaitServiceAccount(ctx context.Context, namespace string) error {
	return c.await(ctx, "kube-controller-manager", func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}
