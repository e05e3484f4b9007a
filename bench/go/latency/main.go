// Command latency is src/bin/latency.rs on controller-runtime, with the same arguments and output.
// A read does not wait for a write there, so the reconciler tells the prober when to read.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

const probePause = 40 * time.Millisecond

type timer struct {
	probe   string
	started int64
	probed  chan struct{}

	mu    sync.Mutex
	lines []string
}

func (t *timer) record(sort string, since int64) {
	line := sort + " " + strconv.FormatInt(time.Now().UnixMicro()-since, 10)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines, line)
}

func (t *timer) Reconcile(_ context.Context, object *corev1.ConfigMap) (reconcile.Result, error) {
	if changed, err := strconv.ParseInt(object.Data["changedAt"], 10, 64); err == nil && changed > t.started {
		t.record("change", changed)
	}
	if object.Name == t.probe {
		select {
		case t.probed <- struct{}{}:
		default:
		}
	}
	return reconcile.Result{}, nil
}

func (t *timer) writeAndRead(ctx context.Context, api client.Client) error {
	sent := time.Now().UnixMicro()
	written := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: t.probe}}
	patch := fmt.Appendf(nil, `{"data":{"writtenAt":"%d"}}`, sent)
	if err := api.Patch(ctx, written, client.RawPatch(types.MergePatchType, patch)); err != nil {
		return err
	}
	for {
		var read corev1.ConfigMap
		if err := api.Get(ctx, client.ObjectKeyFromObject(written), &read); err != nil {
			return err
		}
		if read.ResourceVersion == written.ResourceVersion {
			t.record("read", sent)
			return nil
		}
		<-t.probed
	}
}

func (t *timer) keepProbing(ctx context.Context, mgr manager.Manager) error {
	if err := mgr.GetClient().List(ctx, &corev1.ConfigMapList{}); err != nil {
		return err
	}
	fmt.Println("synced")
	input, closed := bufio.NewScanner(os.Stdin), make(chan bool)
	input.Scan()
	go func() { closed <- input.Scan() }()
	for {
		select {
		case <-closed:
			return nil
		case <-time.After(probePause):
			if err := t.writeAndRead(ctx, mgr.GetClient()); err != nil {
				return err
			}
		}
	}
}

func run(args []string) error {
	if len(args) != 1 {
		return errors.New("usage: latency PROBE")
	}
	ctrllog.SetLogger(logr.Discard())
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.QPS, config.DisableCompression = -1, true
	mgr, err := manager.New(config, manager.Options{
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{metav1.NamespaceDefault: {}}},
		Metrics: metrics.Options{BindAddress: "127.0.0.1:0"},
	})
	if err != nil {
		return err
	}
	t := &timer{probe: args[0], started: time.Now().UnixMicro(), probed: make(chan struct{}, 1)}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err = errors.Join(
		builder.ControllerManagedBy(mgr).
			For(&corev1.ConfigMap{}).
			WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
			Complete(reconcile.AsReconciler(mgr.GetClient(), t)),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			defer stop()
			return t.keepProbing(ctx, mgr)
		})),
	)
	if err == nil {
		err = mgr.Start(ctx)
	}
	for _, line := range t.lines {
		fmt.Println(line)
	}
	return err
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
