apiVersion: v2
name: stateful
description: Workloads with a Service, an account and claims
version: 1.0.0
