//! Kubernetes wire formats without I/O: framing, serde over protobuf, packing.
