// Command device-oracle answers device allocation cases with Kubernetes' own allocator, so that a test can compare
// Trimtab's answers with it. It reads one JSON case a line on stdin, and writes one JSON answer a line.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"

	core "k8s.io/api/core/v1"
	resource "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
)

var features = structured.Features{
	AdminAccess:             true,
	ConsumableCapacity:      true,
	DeviceBindingAndStatus:  true,
	DeviceTaints:            true,
	FractionalCapacityRange: true,
	PartitionableDevices:    true,
	PrioritizedList:         true,
}

type testCase struct {
	Nodes   []*core.Node                `json:"nodes"`
	Classes classes                     `json:"classes"`
	Slices  []*resource.ResourceSlice   `json:"slices"`
	Rules   []*resource.DeviceTaintRule `json:"rules"`
	Steps   []step                      `json:"steps"`
}

// A step stands for one pod: its claims are allocated together, for one node.
type step struct {
	Node   string                    `json:"node"`
	Claims []*resource.ResourceClaim `json:"claims"`
}

// Either there is an allocation for each claim, or there is an error, which is empty if the claims just do not fit.
type answer struct {
	Allocations []resource.AllocationResult `json:"allocations"`
	Error       *string                     `json:"error,omitempty"`
}

type classes []*resource.DeviceClass

func (all classes) List() ([]*resource.DeviceClass, error) {
	return all, nil
}

func (all classes) Get(name string) (*resource.DeviceClass, error) {
	for _, class := range all {
		if class.Name == name {
			return class, nil
		}
	}
	return nil, errors.New("no such class")
}

func main() {
	programs := cel.NewCache(1000, cel.Features{EnableConsumableCapacity: true})
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	// A misspelt field would otherwise leave its feature untested.
	in.DisallowUnknownFields()
	for number := 1; ; number++ {
		var next testCase
		if err := in.Decode(&next); err == io.EOF {
			return
		} else if err != nil {
			log.Fatalf("reading case %d: %v", number, err)
		}
		answers, err := next.solve(programs)
		if err == nil {
			err = out.Encode(answers)
		}
		if err != nil {
			log.Fatalf("answering case %d: %v", number, err)
		}
	}
}

func (c testCase) solve(programs *cel.Cache) ([]answer, error) {
	c.applyRules()
	ctx := context.Background()
	taken := structured.AllocatedState{
		AllocatedDevices:         sets.New[structured.DeviceID](),
		AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity:       structured.NewConsumedCapacityCollection(),
	}
	answers := make([]answer, 0, len(c.Steps))
	for _, step := range c.Steps {
		node := slices.IndexFunc(c.Nodes, func(node *core.Node) bool { return node.Name == step.Node })
		if node < 0 {
			return nil, fmt.Errorf("no node is named %q", step.Node)
		}
		// An allocator caches what is left of each counter, so it cannot serve a second step.
		allocator, err := structured.NewAllocator(ctx, features, taken, c.Classes, c.Slices, programs)
		if err != nil {
			return nil, err
		}
		allocations, err := allocator.Allocate(ctx, c.Nodes[node], step.Claims)
		switch {
		case err != nil:
			answers = append(answers, answer{Error: new(err.Error())})
		case allocations == nil:
			answers = append(answers, answer{Error: new("")})
		default:
			answers = append(answers, answer{Allocations: allocations})
			for _, allocation := range allocations {
				occupy(taken, allocation)
			}
		}
	}
	return answers, nil
}

func (c testCase) applyRules() {
	allows := func(wanted *string, name string) bool { return wanted == nil || *wanted == name }
	for _, slice := range c.Slices {
		for i := range slice.Spec.Devices {
			device := &slice.Spec.Devices[i]
			for _, rule := range c.Rules {
				// A rule without a selector taints nothing, and one with an empty selector taints everything.
				if s := rule.Spec.DeviceSelector; s != nil && allows(s.Driver, slice.Spec.Driver) &&
					allows(s.Pool, slice.Spec.Pool.Name) && allows(s.Device, device.Name) {
					device.Taints = append(device.Taints, rule.Spec.Taint)
				}
			}
		}
	}
}

func occupy(taken structured.AllocatedState, allocation resource.AllocationResult) {
	for _, result := range allocation.Devices.Results {
		id := structured.MakeDeviceID(result.Driver, result.Pool, result.Device)
		switch {
		case result.AdminAccess != nil && *result.AdminAccess:
		case result.ShareID == nil:
			taken.AllocatedDevices.Insert(id)
		default:
			taken.AllocatedSharedDeviceIDs.Insert(structured.MakeSharedDeviceID(id, result.ShareID))
			if result.ConsumedCapacity != nil {
				taken.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(id, result.ConsumedCapacity))
			}
		}
	}
}
