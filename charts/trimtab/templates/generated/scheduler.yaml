{{- /* Written by `cargo xtask chart`. Change the component's Rust code, and not this file. */}}
{{- if .Values.scheduler.enabled }}
{{- $account := include "trimtab.process" (list $ "scheduler") }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler"}
rules:
  - {"apiGroups":[""],"resources":["pods","nodes","namespaces","resourcequotas"],"verbs":["get","list","watch"]}
  - {"apiGroups":["batch"],"resources":["jobs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["scheduling.k8s.io","scheduling.volcano.sh"],"resources":["podgroups/status"],"verbs":["patch"]}
  - {"apiGroups":[""],"resources":["pods/binding"],"verbs":["create"]}
  - {"apiGroups":[""],"resources":["pods/status","pods/resize"],"verbs":["patch"]}
  - {"apiGroups":[""],"resources":["pods"],"verbs":["create","delete"]}
  - {"apiGroups":["yunikorn.apache.org"],"resources":["applications"],"verbs":["get","list","watch"]}
  - {"apiGroups":["yunikorn.apache.org"],"resources":["applications/status"],"verbs":["patch"]}
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchicalresourcequotas"],"verbs":["get","list","watch"]}
  - {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["titus.netflix.com"],"resources":["opportunistic-resources"],"verbs":["get","list","watch"]}
  - {"apiGroups":[""],"resources":["persistentvolumes","persistentvolumeclaims"],"verbs":["get","list","watch","patch"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["storage.k8s.io"],"resources":["storageclasses","csinodes","csidrivers","csistoragecapacities","volumeattachments"],"verbs":["get","list","watch"]}
  - {"apiGroups":["scheduling.k8s.io"],"resources":["priorityclasses"],"verbs":["get","list","watch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceclaims"],"verbs":["create","patch","delete"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceclaims/status","resourceclaims/binding"],"verbs":["patch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceclaims"],"verbs":["get","list","watch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceslices"],"verbs":["get","list","watch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["deviceclasses"],"verbs":["get","list","watch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["devicetaintrules"],"verbs":["get","list","watch"]}
  - {"apiGroups":["scheduling.k8s.io"],"resources":["podgroups"],"verbs":["get","list","watch"]}
  - {"apiGroups":["scheduling.x-k8s.io"],"resources":["podgroups"],"verbs":["get","list","watch"]}
  - {"apiGroups":["scheduling.volcano.sh"],"resources":["podgroups"],"verbs":["get","list","watch"]}
  - {"apiGroups":["scheduling.run.ai"],"resources":["podgroups"],"verbs":["get","list","watch"]}
  - {"apiGroups":["jobset.x-k8s.io"],"resources":["jobsets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["leaderworkerset.x-k8s.io"],"resources":["leaderworkersets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["ray.io"],"resources":["rayclusters"],"verbs":["get","list","watch"]}
  - {"apiGroups":["sparkoperator.k8s.io"],"resources":["sparkapplications"],"verbs":["get","list","watch"]}
  - {"apiGroups":["kueue.x-k8s.io"],"resources":["topologies"],"verbs":["get","list","watch"]}
  - {"apiGroups":["kai.scheduler"],"resources":["topologies"],"verbs":["get","list","watch"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations","validatingwebhookconfigurations"],"verbs":["create"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["trimtab-scheduler"],"resources":["mutatingwebhookconfigurations","validatingwebhookconfigurations"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":["authentication.k8s.io"],"resources":["tokenreviews"],"verbs":["create"]}
  - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
{{- if $.Values.scheduler.publishIdleCpus }}
  - {"apiGroups":["metrics.k8s.io"],"resources":["pods"],"verbs":["list"]}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"trimtab-scheduler"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler","namespace":{{ quote $.Release.Namespace }}}
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["trimtab-scheduler"],"resources":["leases"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
  - {"apiGroups":[""],"resourceNames":["trimtab-scheduler-webhook"],"resources":["secrets"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":[""],"resourceNames":["trimtab-scheduler-last-good","trimtab-scheduler-resizes","trimtab-scheduler-usage"],"resources":["configmaps"],"verbs":["get","list","watch","create","update","patch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler","namespace":{{ quote $.Release.Namespace }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-scheduler"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- if not $.Values.scheduler.configNamespace }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler-config","namespace":{{ quote $.Release.Namespace }}}
rules:
  - {"apiGroups":[""],"resourceNames":["yunikorn-configs","yunikorn-defaults"],"resources":["configmaps"],"verbs":["get","list","watch"]}
{{- end }}
{{- if not $.Values.scheduler.configNamespace }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler-config","namespace":{{ quote $.Release.Namespace }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-scheduler-config"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
{{- if $.Values.scheduler.applicationCrd }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/applications.yunikorn.apache.org.json" }}
{{- end }}
{{- end }}
{{- if $.Values.scheduler.publishIdleCpus }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/opportunistic-resources.titus.netflix.com.json" }}
{{- end }}
{{- end }}
{{- if $.Values.scheduler.publishIdleCpus }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler-windows","namespace":"default"}
rules:
  - {"apiGroups":["titus.netflix.com"],"resources":["opportunistic-resources"],"verbs":["get","list","watch","create","patch","delete"]}
{{- end }}
{{- if $.Values.scheduler.publishIdleCpus }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler-windows","namespace":"default"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-scheduler-windows"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
{{- with $.Values.scheduler.configNamespace }}
{{- if include "trimtab.makesNamespace" (list $ .) }}
---
apiVersion: "v1"
kind: "Namespace"
metadata: {"annotations":{"helm.sh/resource-policy":"keep"},"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":{{ quote . }}}
{{- end }}
{{- end }}
{{- with $.Values.scheduler.configNamespace }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler-config","namespace":{{ quote . }}}
rules:
  - {"apiGroups":[""],"resourceNames":["yunikorn-configs","yunikorn-defaults"],"resources":["configmaps"],"verbs":["get","list","watch"]}
{{- end }}
{{- with $.Values.scheduler.configNamespace }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-scheduler-config","namespace":{{ quote . }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-scheduler-config"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
{{- end }}
