package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// timeReads reads the pods named on standard input, and prints what src/bin/reads.rs does.
func timeReads(passesText string) error {
	passes, err := strconv.Atoi(passesText)
	if err != nil {
		return err
	}
	var keys []string
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		keys = append(keys, input.Text())
	}
	informer, err := newInformer("streaming")
	if err != nil {
		return err
	}
	go informer.RunWithContext(context.Background())
	<-informer.HasSyncedChecker().Done()
	store := informer.GetStore()

	for _, way := range []string{"shared", "copy"} {
		// The list's garbage is not the reader's to pay for, and the first pass is not timed.
		runtime.GC()
		start, bytes, deep := time.Now(), 0, way == "copy"
		for pass := range passes + 1 {
			if pass == 1 {
				start = time.Now()
			}
			bytes = 0
			for _, key := range keys {
				object, found, err := store.GetByKey(key)
				if err != nil || !found {
					return fmt.Errorf("%s is missing: %v", key, err)
				}
				pod := object.(*corev1.Pod)
				if deep {
					pod = pod.DeepCopy()
				}
				bytes += len(pod.Name) + len(pod.Namespace) + len(pod.Spec.NodeName) +
					len(pod.Spec.ServiceAccountName) + len(pod.Status.Phase) + len(pod.Status.PodIP)
			}
		}
		fmt.Printf("%s %.1f %d\n", way, float64(time.Since(start))/float64(passes*len(keys)), bytes)
	}
	return nil
}
