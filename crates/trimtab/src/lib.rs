//! A Kubernetes controller runtime whose cache holds wire bytes.
