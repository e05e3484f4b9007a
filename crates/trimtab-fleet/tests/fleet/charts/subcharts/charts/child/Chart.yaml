apiVersion: v2
name: child
description: A subchart
version: 1.0.0
