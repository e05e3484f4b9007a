// Command operator is src/bin/operator.rs on controller-runtime, with the same input and output.
// It caches only its own children and no managedFields, and has no rate limit and no compression.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type sites struct {
	client client.Client
	runs   atomic.Int64
}

// keep sets the wanted fields in place, so that the server's defaults are no difference.
func (s *sites) keep(ctx context.Context, site *Site, child client.Object, set func()) error {
	child.SetNamespace(site.Namespace)
	child.SetName(site.Name)
	_, err := controllerutil.CreateOrUpdate(ctx, s.client, child, func() error {
		child.SetLabels(labelsOf(site))
		set()
		return controllerutil.SetControllerReference(site, child, s.client.Scheme())
	})
	return err
}

func labelsOf(site *Site) map[string]string {
	return map[string]string{"app.kubernetes.io/name": "site", "app.kubernetes.io/instance": site.Name}
}

func setDeployment(site *Site, spec *appsv1.DeploymentSpec) {
	spec.Replicas = &site.Spec.Replicas
	spec.Selector = &metav1.LabelSelector{MatchLabels: labelsOf(site)}
	spec.Template.Labels = labelsOf(site)
	pod := &spec.Template.Spec
	pod.ServiceAccountName = site.Name
	if len(pod.Containers) == 0 {
		pod.Containers = []corev1.Container{{Name: "web", ReadinessProbe: &corev1.Probe{}}}
	}
	web := &pod.Containers[0]
	web.Image = site.Spec.Image
	web.Ports = []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}}
	settings := corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: site.Name}}
	web.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &settings}}
	web.Resources.Requests = corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("128Mi")}
	web.ReadinessProbe.HTTPGet = &corev1.HTTPGetAction{Path: "/ready", Port: intstr.FromString("http"), Scheme: "HTTP"}
}

func (s *sites) Reconcile(ctx context.Context, site *Site) (reconcile.Result, error) {
	s.runs.Add(1)
	settings, service, deployment := &corev1.ConfigMap{}, &corev1.Service{}, &appsv1.Deployment{}
	err := errors.Join(
		s.keep(ctx, site, settings, func() { settings.Data = site.Spec.Settings }),
		s.keep(ctx, site, &corev1.ServiceAccount{}, func() {}),
		s.keep(ctx, site, service, func() {
			service.Spec.ClusterIP, service.Spec.Selector = "None", labelsOf(site)
			port := corev1.ServicePort{Name: "http", Port: 8080, TargetPort: intstr.FromInt32(8080), Protocol: corev1.ProtocolTCP}
			service.Spec.Ports = []corev1.ServicePort{port}
		}),
		s.keep(ctx, site, deployment, func() { setDeployment(site, &deployment.Spec) }),
	)
	// The cache did not show a child yet. That is spared the cost of a log line.
	if apierrors.IsAlreadyExists(err) {
		return reconcile.Result{RequeueAfter: time.Second}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}

	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionTrue, Reason: "Ready", ObservedGeneration: site.Generation}
	if up := deployment.Status.AvailableReplicas; up < site.Spec.Replicas {
		ready.Status, ready.Reason = metav1.ConditionFalse, "Waiting"
		ready.Message = fmt.Sprintf("waiting for Deployment %s, which has %d of %d pods available", site.Name, up, site.Spec.Replicas)
	}
	if !meta.SetStatusCondition(&site.Status.Conditions, ready) {
		return reconcile.Result{}, nil
	}
	site.Status.ObservedGeneration = site.Generation
	// A raw patch is cheaper than the usual MergeFrom, and cannot conflict as an update does.
	patch, err := json.Marshal(map[string]SiteStatus{"status": site.Status})
	if err == nil {
		err = s.client.Status().Patch(ctx, site, client.RawPatch(types.MergePatchType, patch))
	}
	return reconcile.Result{}, err
}

func run() error {
	ctrllog.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	config, noConfig := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	scheme, noScheme := newScheme()
	if err := errors.Join(noConfig, noScheme); err != nil {
		return err
	}
	config.QPS = -1
	config.DisableCompression = true
	children := []client.Object{&corev1.ConfigMap{}, &corev1.ServiceAccount{}, &corev1.Service{}, &appsv1.Deployment{}}
	ours := map[client.Object]cache.ByObject{}
	for _, child := range children {
		ours[child] = cache.ByObject{Label: labels.SelectorFromSet(labels.Set{"app.kubernetes.io/name": "site"})}
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:  scheme,
		Cache:   cache.Options{DefaultTransform: cache.TransformStripManagedFields(), ByObject: ours},
		Metrics: metrics.Options{BindAddress: "127.0.0.1:0"},
	})
	if err != nil {
		return err
	}
	s := &sites{client: mgr.GetClient()}
	operator := builder.ControllerManagedBy(mgr).
		For(&Site{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4})
	for _, child := range children {
		operator = operator.Owns(child)
	}
	if err := operator.Complete(reconcile.AsReconciler(s.client, s)); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			fmt.Println(s.runs.Load())
		}
	}()
	return mgr.Start(ctx)
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
