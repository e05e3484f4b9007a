// Command controller is src/bin/controller.rs on controller-runtime, with the same arguments and output.
// It caches no managedFields, and has no rate limit and no compression.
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
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type summarizer struct {
	client  client.Client
	release string
	share   int
	shares  int
	started int64
	patches atomic.Int64

	mu     sync.Mutex
	delays []int64
}

func (s *summarizer) Reconcile(ctx context.Context, widget *Widget) (reconcile.Result, error) {
	if widget.Spec.ChangedAt > s.started {
		s.mu.Lock()
		s.delays = append(s.delays, time.Now().UnixMicro()-widget.Spec.ChangedAt)
		s.mu.Unlock()
	}
	status := WidgetStatus{
		ObservedGeneration: widget.Generation,
		Summary:            fmt.Sprintf("%d of %s by %s", widget.Spec.Replicas, widget.Spec.Image, s.release),
	}
	if widget.Status == status || int(widget.Spec.Replicas)%s.shares != s.share {
		return reconcile.Result{}, nil
	}
	// A raw patch is cheaper than the usual MergeFrom, which encodes the object twice to compare it.
	patch, err := json.Marshal(map[string]WidgetStatus{"status": status})
	if err == nil {
		err = s.client.Status().Patch(ctx, widget, client.RawPatch(types.MergePatchType, patch), client.FieldOwner("widgets"))
	}
	if err == nil {
		s.patches.Add(1)
	}
	return reconcile.Result{}, err
}

func run(args []string) error {
	if len(args) != 5 {
		return errors.New("usage: controller RELEASE WORKERS METRICS_ADDRESS SHARE SHARES")
	}
	workers, badWorkers := strconv.Atoi(args[1])
	share, badShare := strconv.Atoi(args[3])
	shares, badShares := strconv.Atoi(args[4])
	if err := errors.Join(badWorkers, badShare, badShares); err != nil {
		return err
	}
	ctrllog.SetLogger(logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return err
	}
	config.QPS = -1
	config.DisableCompression = true
	mgr, err := manager.New(config, manager.Options{
		Scheme:  newScheme(),
		Cache:   cache.Options{DefaultTransform: cache.TransformStripManagedFields()},
		Metrics: metrics.Options{BindAddress: args[2]},
	})
	if err != nil {
		return err
	}
	s := &summarizer{client: mgr.GetClient(), release: args[0], share: share, shares: shares, started: time.Now().UnixMicro()}
	err = builder.ControllerManagedBy(mgr).
		Named("widgets").
		For(&Widget{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(reconcile.AsReconciler(s.client, s))
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer stop()
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			fmt.Println(s.patches.Load())
		}
	}()
	if err := mgr.Start(ctx); err != nil {
		return err
	}
	for _, delay := range s.delays {
		fmt.Println(delay)
	}
	return nil
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
