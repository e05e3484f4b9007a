{{- /* Written by `cargo xtask chart`. Change the component's Rust code, and not this file. */}}
{{- if .Values.fleetHub.enabled }}
{{- $account := include "trimtab.process" (list $ "fleet-hub") }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/seeds.core.gardener.cloud.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/controllerregistrations.core.gardener.cloud.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/controllerinstallations.core.gardener.cloud.json" }}
{{- end }}
{{- if $.Values.crds.install }}
---
{{ $.Files.Get "definitions/controllerdeployments.core.gardener.cloud.json" }}
{{- end }}
{{- if include "trimtab.makesNamespace" (list $ "garden") }}
---
apiVersion: "v1"
kind: "Namespace"
metadata: {"annotations":{"helm.sh/resource-policy":"keep"},"name":"garden"}
{{- end }}
{{- if include "trimtab.makesNamespace" (list $ "gardener-system-seed-lease") }}
---
apiVersion: "v1"
kind: "Namespace"
metadata: {"annotations":{"helm.sh/resource-policy":"keep"},"name":"gardener-system-seed-lease"}
{{- end }}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"name":"gardener.cloud:system:seed-secret-reader"}
rules:
  - {"apiGroups":[""],"resources":["secrets"],"verbs":["get","list","watch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"name":"gardener.cloud:system:seed-bootstrapper"}
rules:
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["create","get"]}
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests/seedclient"],"verbs":["create"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata: {"name":"gardener.cloud:system:seed-bootstrapper"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"gardener.cloud:system:seed-bootstrapper"}
subjects: [{"apiGroup":"rbac.authorization.k8s.io","kind":"Group","name":"system:bootstrappers:gardener-seeds"}]
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicy"
metadata: {"annotations":{"helm.sh/resource-policy":"keep"},"name":"trimtab-fleet-members"}
spec: {"failurePolicy":"Fail","matchConditions":[{"expression":"request.userInfo.username.startsWith('gardener.cloud:system:seed:') || request.userInfo.username.startsWith('system:serviceaccount:gardener-system-seed-lease:')","name":"by-a-member"}],"matchConstraints":{"resourceRules":[{"apiGroups":["core.gardener.cloud"],"apiVersions":["*"],"operations":["CREATE","UPDATE"],"resources":["seeds","seeds/status","controllerinstallations","controllerinstallations/status"]},{"apiGroups":["coordination.k8s.io"],"apiVersions":["*"],"operations":["CREATE","UPDATE"],"resources":["leases"]},{"apiGroups":[""],"apiVersions":["*"],"operations":["CREATE","UPDATE"],"resources":["events"]}]},"validations":[{"expression":"!(request.resource.resource in [\"seeds\", \"leases\"]) || (object.metadata.name == variables.seed)","message":"a member may write only under its own name","reason":"Forbidden"},{"expression":"!(request.resource.resource in [\"seeds\"]) || (object.metadata.?labels.orValue({}) == (oldObject == null ? {'gardener.cloud/role': 'seed'} : oldObject.metadata.?labels.orValue({})) || authorizer.group('core.gardener.cloud').resource('seeds').subresource('labels').name(variables.seed).check('update').allowed())","message":"a member may set its Seed's labels only while it has an invitation that allows it","reason":"Forbidden"},{"expression":"!(request.resource.resource in [\"controllerinstallations\"]) || (oldObject != null && object.spec == oldObject.spec && object.spec.seedRef.name == variables.seed)","message":"a member may only report on its own installations","reason":"Forbidden"},{"expression":"!(request.resource.resource in [\"events\"]) || (object.involvedObject.kind == 'Seed' && object.involvedObject.name == variables.seed && (oldObject == null || oldObject.involvedObject.kind == 'Seed' && oldObject.involvedObject.name == variables.seed))","message":"a member may record events only about its own Seed","reason":"Forbidden"}],"variables":[{"expression":"request.userInfo.username.substring(request.userInfo.username.lastIndexOf(':') + 1)","name":"seed"}]}
---
apiVersion: "admissionregistration.k8s.io/v1"
kind: "ValidatingAdmissionPolicyBinding"
metadata: {"annotations":{"helm.sh/resource-policy":"keep"},"name":"trimtab-fleet-members"}
spec: {"policyName":"trimtab-fleet-members","validationActions":["Deny"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRole"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub"}
rules:
  - {"apiGroups":["core.gardener.cloud"],"resources":["seeds","controllerregistrations","controllerdeployments","controllerinstallations"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":["core.gardener.cloud"],"resources":["seeds/status","controllerinstallations/status","controllerregistrations/status"],"verbs":["patch"]}
  - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["get"]}
  - {"apiGroups":["core.gardener.cloud"],"resources":["seeds/labels"],"verbs":["update"]}
  - {"apiGroups":[""],"resources":["namespaces","secrets"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["events"],"verbs":["create","patch"]}
  - {"apiGroups":["rbac.authorization.k8s.io"],"resources":["clusterroles","clusterrolebindings","roles","rolebindings"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["list","watch"]}
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests/approval"],"verbs":["update"]}
  - {"apiGroups":["authorization.k8s.io"],"resources":["subjectaccessreviews"],"verbs":["create"]}
  - {"apiGroups":["apiregistration.k8s.io"],"resources":["apiservices"],"verbs":["list"]}
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests"],"verbs":["create","get"]}
  - {"apiGroups":["certificates.k8s.io"],"resources":["certificatesigningrequests/seedclient"],"verbs":["create"]}
  - {"apiGroups":["certificates.k8s.io"],"resourceNames":["kubernetes.io/kube-apiserver-client"],"resources":["signers"],"verbs":["approve"]}
  - {"apiGroups":[""],"resourceNames":["cluster-identity"],"resources":["configmaps"],"verbs":["get"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "ClusterRoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"trimtab-fleet-hub"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub","namespace":{{ quote $.Release.Namespace }}}
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["create"]}
  - {"apiGroups":["coordination.k8s.io"],"resourceNames":["trimtab-fleet-hub"],"resources":["leases"],"verbs":["get","list","watch","update","patch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub","namespace":{{ quote $.Release.Namespace }}}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-fleet-hub"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub-revisions","namespace":"garden"}
rules:
  - {"apiGroups":["apps"],"resources":["controllerrevisions"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["configmaps"],"verbs":["list","watch"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub-revisions","namespace":"garden"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-fleet-hub-revisions"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "Role"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub-heartbeats","namespace":"gardener-system-seed-lease"}
rules:
  - {"apiGroups":["coordination.k8s.io"],"resources":["leases"],"verbs":["get","list","watch","create","patch","delete"]}
  - {"apiGroups":[""],"resources":["serviceaccounts"],"verbs":["list","watch","patch","delete"]}
  - {"apiGroups":[""],"resources":["serviceaccounts/token"],"verbs":["create"]}
---
apiVersion: "rbac.authorization.k8s.io/v1"
kind: "RoleBinding"
metadata: {"labels":{"app.kubernetes.io/part-of":"trimtab"},"name":"trimtab-fleet-hub-heartbeats","namespace":"gardener-system-seed-lease"}
roleRef: {"apiGroup":"rbac.authorization.k8s.io","kind":"Role","name":"trimtab-fleet-hub-heartbeats"}
subjects: [{"kind":"ServiceAccount","name":{{ $account }},"namespace":{{ quote $.Release.Namespace }}}]
{{- end }}
