{{- /* Written by `cargo xtask chart`. Change the component's Rust code, and not this file. */}}
{{- if .Values.flink.enabled }}
{{- $account := include "trimtab.process" (list $ "flink") }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/flinkdeployments.flink.apache.org.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/flinksessionjobs.flink.apache.org.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/flinkstatesnapshots.flink.apache.org.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/flinkbluegreendeployments.flink.apache.org.json" }}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"rbac.authorization.k8s.io/aggregate-to-view":"true"},"name":"trimtab-flink-view"}
rules:
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments","flinksessionjobs","flinkstatesnapshots","flinkbluegreendeployments"],"verbs":["get","list","watch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"rbac.authorization.k8s.io/aggregate-to-edit":"true"},"name":"trimtab-flink-edit"}
rules:
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments","flinksessionjobs","flinkstatesnapshots","flinkbluegreendeployments","flinkdeployments/scale"],"verbs":["get","create","update","patch","delete","deletecollection"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-flink"}
rules:
  - {"apiGroups":["apiextensions.k8s.io"],"resourceNames":["flinkbluegreendeployments.flink.apache.org","flinkdeployments.flink.apache.org","flinksessionjobs.flink.apache.org","flinkstatesnapshots.flink.apache.org"],"resources":["customresourcedefinitions"],"verbs":["get"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations","validatingwebhookconfigurations"],"verbs":["create"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["trimtab-flink"],"resources":["mutatingwebhookconfigurations","validatingwebhookconfigurations"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["authentication.k8s.io"],"resources":["tokenreviews"],"verbs":["create"]}
  - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
  - {"apiGroups":["","metrics.k8s.io"],"resources":["nodes"],"verbs":["list"]}
{{- if not $.Values.flink.namespaces }}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments","flinksessionjobs","flinkstatesnapshots","flinkbluegreendeployments"],"verbs":["get","list","watch","patch"]}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments","flinkstatesnapshots"],"verbs":["create","delete"]}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments/status","flinksessionjobs/status","flinkstatesnapshots/status","flinkbluegreendeployments/status"],"verbs":["patch"]}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments/finalizers","flinksessionjobs/finalizers","flinkstatesnapshots/finalizers","flinkbluegreendeployments/finalizers"],"verbs":["update"]}
  - {"apiGroups":["apps"],"resources":["deployments/finalizers"],"verbs":["update"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["list","create","patch"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["get","create","patch","delete"]}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-flink"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"trimtab-flink"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-flink","namespace":{{ quote $.Release.Namespace }}}
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
  - {"apiGroups":[""],"resourceNames":["trimtab-flink-webhook"],"resources":["secrets"],"verbs":["get","list","watch","update","patch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-flink","namespace":{{ quote $.Release.Namespace }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-flink"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- range $.Values.flink.namespaces }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-flink-jobs","namespace":{{ quote . }}}
rules:
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments","flinksessionjobs","flinkstatesnapshots","flinkbluegreendeployments"],"verbs":["get","list","watch","patch"]}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments","flinkstatesnapshots"],"verbs":["create","delete"]}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments/status","flinksessionjobs/status","flinkstatesnapshots/status","flinkbluegreendeployments/status"],"verbs":["patch"]}
  - {"apiGroups":["flink.apache.org"],"resources":["flinkdeployments/finalizers","flinksessionjobs/finalizers","flinkstatesnapshots/finalizers","flinkbluegreendeployments/finalizers"],"verbs":["update"]}
  - {"apiGroups":["apps"],"resources":["deployments/finalizers"],"verbs":["update"]}
  - {"apiGroups":["apps"],"resources":["deployments"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["services"],"verbs":["list","create","delete"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["list","watch"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["list","create","patch"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses"],"verbs":["get","create","patch","delete"]}
{{- end }}
{{- range $.Values.flink.namespaces }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-flink-jobs","namespace":{{ quote . }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-flink-jobs"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
{{- end }}
