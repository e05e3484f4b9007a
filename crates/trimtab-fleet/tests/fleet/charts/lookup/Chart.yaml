apiVersion: v2
name: lookup
description: A password and a count that are read back from the cluster
version: 1.0.0
