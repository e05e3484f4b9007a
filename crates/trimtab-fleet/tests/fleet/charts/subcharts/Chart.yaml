apiVersion: v2
name: subcharts
description: A subchart with global values, and one that is switched off
version: 1.0.0
dependencies:
  - { name: child, version: 1.0.0 }
  - { name: unused, version: 1.0.0, condition: unused.enabled }
