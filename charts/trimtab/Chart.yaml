apiVersion: v2
name: trimtab
description: Namespace trees and quotas, a batch scheduler, a Flink operator and a fleet, for a shared cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
