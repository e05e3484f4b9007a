{{- /* Written by `cargo xtask chart`. Change the component's Rust code, and not this file. */}}
{{- if .Values.fleetAgent.enabled }}
{{- $account := include "trimtab.process" (list $ "fleet-agent") }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-agent"}
rules:
  - {"apiGroups":["*"],"resources":["*"],"verbs":["*"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-agent"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"trimtab-fleet-agent"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
