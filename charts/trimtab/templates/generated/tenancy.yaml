{{- /* Written by `cargo xtask chart`. Change the component's Rust code, and not this file. */}}
{{- if .Values.tenancy.enabled }}
{{- $account := include "trimtab.process" (list $ "tenancy") }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/hierarchyconfigurations.hnc.x-k8s.io.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/subnamespaceanchors.hnc.x-k8s.io.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/hncconfigurations.hnc.x-k8s.io.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/hierarchicalresourcequotas.hnc.x-k8s.io.json" }}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"rbac.authorization.k8s.io/aggregate-to-view":"true"},"name":"trimtab-tenancy-view"}
rules:
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchyconfigurations","subnamespaceanchors","hncconfigurations","hierarchicalresourcequotas"],"verbs":["get","list","watch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"rbac.authorization.k8s.io/aggregate-to-edit":"true"},"name":"trimtab-tenancy-edit"}
rules:
{{- if not $.Values.tenancy.tenantsEditQuotas }}
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["subnamespaceanchors"],"verbs":["create","update","patch","delete","deletecollection"]}
{{- end }}
{{- if $.Values.tenancy.tenantsEditQuotas }}
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["subnamespaceanchors","hierarchicalresourcequotas"],"verbs":["create","update","patch","delete","deletecollection"]}
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchicalresourcequotas"],"verbs":["escalate"]}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"rbac.authorization.k8s.io/aggregate-to-admin":"true"},"name":"trimtab-tenancy-admin"}
rules:
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchyconfigurations"],"verbs":["create","update","patch","delete","deletecollection"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"name":"trimtab-tenancy-lead"}
rules:
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchicalresourcequotas"],"verbs":["get","list","watch","delegate"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"name":"trimtab-tenancy-quota-editor"}
rules:
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchicalresourcequotas"],"verbs":["get","list","watch","delegate","create","update","patch","delete","deletecollection"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-tenancy"}
rules:
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["hierarchyconfigurations","hncconfigurations"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":["hnc.x-k8s.io"],"resources":["subnamespaceanchors","hierarchicalresourcequotas"],"verbs":["get","list","watch","patch"]}
  - {"apiGroups":[""],"resources":["namespaces","resourcequotas"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":[""],"resources":["pods","services","persistentvolumeclaims","configmaps","replicationcontrollers"],"verbs":["get","list","watch"]}
  - {"apiGroups":["apps"],"resources":["deployments","replicasets","statefulsets","daemonsets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["batch"],"resources":["jobs","cronjobs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["resource.k8s.io"],"resources":["resourceclaims","deviceclasses"],"verbs":["get","list","watch"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resources":["validatingwebhookconfigurations"],"verbs":["get","list","watch"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles","rolebindings"],"verbs":["get","list","watch","create","update","delete"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["roles"],"verbs":["bind","escalate"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterroles"],"verbs":["bind"]}
  - {"apiGroups":["apiextensions.k8s.io"],"resources":["customresourcedefinitions"],"verbs":["get","list","watch"]}
  - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
  - {"apiGroups":["apiregistration.k8s.io"],"resourceNames":["v1alpha2.resources.hnc.x-k8s.io"],"resources":["apiservices"],"verbs":["get","delete"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resources":["mutatingwebhookconfigurations","validatingwebhookconfigurations"],"verbs":["create"]}
  - {"apiGroups":["admissionregistration.k8s.io"],"resourceNames":["hnc-mutating-webhook-configuration","hnc-validating-webhook-configuration"],"resources":["mutatingwebhookconfigurations","validatingwebhookconfigurations"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":["authentication.k8s.io"],"resources":["tokenreviews"],"verbs":["create"]}
{{- range $.Values.tenancy.propagateOnly }}
  - {"apiGroups":[{{ (splitn "." 2 .)._1 | default "" | quote }}],"resources":[{{ (splitn "." 2 .)._0 | quote }}],"verbs":["get","list","watch","create","update","delete"]}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-tenancy"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"trimtab-tenancy"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-tenancy","namespace":{{ quote $.Release.Namespace }}}
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["trimtab-tenancy"],"resources":["leases"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["create"]}
  - {"apiGroups":[""],"resourceNames":["trimtab-tenancy-webhook"],"resources":["secrets"],"verbs":["get","list","watch","update","patch"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["get","list","watch","create","update","delete"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-tenancy","namespace":{{ quote $.Release.Namespace }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-tenancy"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
