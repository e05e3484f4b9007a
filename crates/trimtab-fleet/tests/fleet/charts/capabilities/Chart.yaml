apiVersion: v2
name: capabilities
description: What the cluster's version and APIs are
version: 1.0.0
kubeVersion: ">= 1.30.0-0"
