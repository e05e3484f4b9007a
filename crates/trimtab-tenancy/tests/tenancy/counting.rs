//! That every kind of usage is counted as Kubernetes counts it.
