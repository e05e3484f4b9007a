//! A real local Kubernetes control plane for tests, with simulated nodes and injected faults.
