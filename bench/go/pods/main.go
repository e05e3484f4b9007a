// Command pods is the pod_cache example on client-go, set up to cost as little as it can: protobuf, no
// managedFields, no compression, no resync and no rate limit.
//
//	pods streaming|paged|whole   cache pods, listing them that way, until standard input closes
//	pods configmaps              cache the ConfigMaps of the namespace default instead
//	pods reads PASSES            time reads from the cache
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

const byNode = "node"

// listing lets the reflector stream its list, or not.
type listing struct {
	*cache.ListWatch
	streaming bool
}

func (l listing) IsWatchListSemanticsUnSupported() bool { return !l.streaming }

func newInformer(mode string) (cache.SharedIndexInformer, error) {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	if err != nil {
		return nil, err
	}
	config.ContentType = runtime.ContentTypeProtobuf
	config.DisableCompression = true
	config.QPS = -1
	client, err := typedcorev1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	resource, namespace, kind := "pods", metav1.NamespaceAll, runtime.Object(&corev1.Pod{})
	indexers := cache.Indexers{
		byNode: func(pod any) ([]string, error) { return []string{pod.(*corev1.Pod).Spec.NodeName}, nil },
	}
	if mode == "configmaps" {
		resource, namespace, kind, indexers = mode, metav1.NamespaceDefault, &corev1.ConfigMap{}, nil
	}
	source := cache.NewFilteredListWatchFromClient(client.RESTClient(), resource, namespace,
		func(options *metav1.ListOptions) {
			// At version 0, which the reflector asks for, the server ignores the page size.
			if mode == "paged" && !options.Watch && options.ResourceVersion == "0" {
				options.ResourceVersion = ""
			}
		})
	informer := cache.NewSharedIndexInformer(listing{source, mode == "streaming" || mode == "configmaps"}, kind, 0, indexers)
	return informer, informer.SetTransform(func(object any) (any, error) {
		if meta, ok := object.(metav1.Object); ok {
			meta.SetManagedFields(nil)
		}
		return object, nil
	})
}

func follow(mode string) error {
	informer, err := newInformer(mode)
	if err != nil {
		return err
	}
	var added, updated, deleted atomic.Int64
	handler, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { added.Add(1) },
		UpdateFunc: func(before, after any) {
			if before.(metav1.Object).GetResourceVersion() != after.(metav1.Object).GetResourceVersion() {
				updated.Add(1)
			}
		},
		DeleteFunc: func(any) { deleted.Add(1) },
	})
	if err != nil {
		return err
	}
	go informer.RunWithContext(context.Background())
	<-handler.HasSyncedChecker().Done()
	fmt.Println("synced", len(informer.GetStore().ListKeys()))

	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		pods, err := informer.GetIndexer().ByIndex(byNode, input.Text())
		if err != nil {
			return err
		}
		fmt.Println(len(pods), "on", input.Text())
	}
	fmt.Println("added", added.Load(), "updated", updated.Load(), "deleted", deleted.Load())
	return input.Err()
}

func run(args []string) error {
	switch {
	case len(args) == 1 && slices.Contains([]string{"streaming", "paged", "whole", "configmaps"}, args[0]):
		return follow(args[0])
	case len(args) == 2 && args[0] == "reads":
		return timeReads(args[1])
	}
	return fmt.Errorf("usage: pods streaming|paged|whole|configmaps, or pods reads PASSES")
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
