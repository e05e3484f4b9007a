// A DRA driver for four GPUs that do not exist. A container that is given one has the variable FAKE_GPU_NAME, where NAME is the
// device's, and its value is the device's model.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"
)

const (
	driverName = "gpu.example.com"
	cdiKind    = driverName + "/gpu"
	cdiFolder  = "/run/cdi"
)

var gpus = []struct{ name, model, memory string }{
	{"a", "small", "16Gi"},
	{"b", "large", "40Gi"},
	{"c", "large", "80Gi"},
	{"d", "small", "80Gi"},
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: gpu-driver KUBECONFIG NODE")
	}
	if err := start(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
	select {}
}

func start(ctx context.Context, kubeconfig, node string) error {
	// Only the named file is read, so the driver cannot reach another cluster.
	file, err := clientcmd.LoadFromFile(kubeconfig)
	if err != nil {
		return fmt.Errorf("read the kubeconfig: %w", err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return fmt.Errorf("use the kubeconfig: %w", err)
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("make a client: %w", err)
	}
	if err := writeCDISpec(); err != nil {
		return fmt.Errorf("describe the devices to the runtime: %w", err)
	}
	if err := os.MkdirAll(filepath.Join(kubeletplugin.KubeletPluginsDir, driverName), 0o750); err != nil {
		return fmt.Errorf("make the socket's folder: %w", err)
	}
	helper, err := kubeletplugin.Start(ctx, driver{}, kubeletplugin.DriverName(driverName), kubeletplugin.NodeName(node),
		kubeletplugin.KubeClient(client), kubeletplugin.HealthService(false))
	if err != nil {
		return fmt.Errorf("serve the kubelet: %w", err)
	}
	pool := resourceslice.Pool{Slices: []resourceslice.Slice{{Devices: devices()}}}
	return helper.PublishResources(ctx, resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{node: pool}})
}

func devices() (all []resourceapi.Device) {
	for _, gpu := range gpus {
		all = append(all, resourceapi.Device{
			Name:       gpu.name,
			Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{"model": {StringValue: &gpu.model}},
			Capacity:   map[resourceapi.QualifiedName]resourceapi.DeviceCapacity{"memory": {Value: resource.MustParse(gpu.memory)}},
		})
	}
	return all
}

// What a device adds to a container depends on no claim, so one file that is written at the start serves them all.
func writeCDISpec() error {
	var entries []map[string]any
	for _, gpu := range gpus {
		edits := map[string]any{"env": []string{fmt.Sprintf("FAKE_GPU_%s=%s", gpu.name, gpu.model)}}
		entries = append(entries, map[string]any{"name": gpu.name, "containerEdits": edits})
	}
	spec, err := json.Marshal(map[string]any{"cdiVersion": "0.5.0", "kind": cdiKind, "devices": entries})
	if err != nil {
		return err
	}
	if err := os.MkdirAll(cdiFolder, 0o755); err != nil {
		return err
	}
	// The runtime watches the folder, and must not see half of the file.
	path := filepath.Join(cdiFolder, driverName)
	if err := os.WriteFile(path+".tmp", spec, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path+".json")
}

type driver struct{}

func (driver) PrepareResourceClaims(_ context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	prepared := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		var given []kubeletplugin.Device
		for _, result := range claim.Status.Allocation.Devices.Results {
			if result.Driver != driverName {
				continue
			}
			log.Printf("preparing %s for %s/%s", result.Device, claim.Namespace, claim.Name)
			given = append(given, kubeletplugin.Device{
				Requests:     []string{result.Request},
				PoolName:     result.Pool,
				DeviceName:   result.Device,
				CDIDeviceIDs: []string{cdiKind + "=" + result.Device},
			})
		}
		prepared[claim.UID] = kubeletplugin.PrepareResult{Devices: given}
	}
	return prepared, nil
}

func (driver) UnprepareResourceClaims(_ context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	released := map[types.UID]error{}
	for _, claim := range claims {
		log.Printf("releasing %s", claim)
		released[claim.UID] = nil
	}
	return released, nil
}

func (driver) HandleError(_ context.Context, err error, doing string) {
	log.Printf("%s: %v", doing, err)
	if !errors.Is(err, kubeletplugin.ErrRecoverable) {
		os.Exit(1)
	}
}

func (driver) WatchHealthStatus(context.Context, chan<- kubeletplugin.DeviceHealthReport) error {
	return kubeletplugin.ErrHealthNotSupported
}
