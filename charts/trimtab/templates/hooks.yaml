{{- /*
The processes register webhooks that fail closed, and put finalizers on objects. `trimtab uninstall` removes them: for
every component before the release is deleted, and for those that are off after an upgrade or a rollback.

It runs before the deletion, and stops the pods itself, because webhooks that have lost their pods would refuse the
deletion of our own roles.

It touches only a component whose marker it finds, and then deletes the marker. For one that this chart never ran, those
webhooks and finalizers may be another program's, such as HNC's.
*/}}
{{- $all := list "tenancy" "scheduler" "flink" "fleet-hub" }}
{{- $on := include "trimtab.components" . | fromJsonArray }}
{{- $off := list }}
{{- range $component := $all }}
{{- if has $component $on }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-{{ $component }}-installed
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "trimtab.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  purpose: Tells the chart's hooks that {{ $component }} has run here, and must be cleared away when it stops. Do not delete it.
{{- else }}
{{- $off = append $off $component }}
{{- end }}
{{- end }}

{{- $hooks := list (dict "name" "trimtab-uninstall" "events" "pre-delete" "components" (append $all "fleet-agent")) }}
{{- if $off }}
{{- $hooks = append $hooks (dict "name" "trimtab-switch-off" "events" "post-upgrade,post-rollback" "components" $off) }}
{{- end }}
{{- range $hook := $hooks }}
{{- $annotations := dict "helm.sh/hook" .events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $global := dict "name" .name "labels" (include "trimtab.labels" $ | fromYaml) "annotations" $annotations }}
{{- $local := merge (dict "namespace" $.Release.Namespace) $global }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  {{- $webhooks := list }}
  {{- if has "tenancy" .components }}
  {{- $webhooks = list "hnc-validating-webhook-configuration" "hnc-mutating-webhook-configuration" }}
  - {apiGroups: [hnc.x-k8s.io], resources: [subnamespaceanchors, hierarchyconfigurations], verbs: [list, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, patch]}
  {{- end }}
  {{- if has "scheduler" .components }}
  {{- $webhooks = append $webhooks "trimtab-scheduler" }}
  {{- end }}
  {{- if has "flink" .components }}
  {{- $webhooks = append $webhooks "trimtab-flink" }}
  - apiGroups: [flink.apache.org]
    resources: [flinkdeployments, flinksessionjobs, flinkstatesnapshots]
    verbs: [get, list, patch]
  {{- end }}
  {{- if has "fleet-hub" .components }}
  - apiGroups: [core.gardener.cloud]
    resources: [seeds, controllerregistrations, controllerdeployments, controllerinstallations]
    verbs: [get, list, patch]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}
  {{- end }}
  {{- with $webhooks }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: {{ toJson . }}
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $local }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  {{- if eq .events "pre-delete" }}
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [trimtab{{ range .components }}, trimtab-{{ . }}{{ end }}]
    verbs: [patch]
  {{- end }}
{{- range $kind, $metadata := dict "ClusterRole" $global "Role" $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $hook.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $hook.name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "trimtab.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .events }}
    helm.sh/hook-weight: "1"
    # One that failed stays for its log, without its rights.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" .name) $global.labels ($.Values.podLabels | default dict) | toJson }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .name }}
      {{- include "trimtab.hookPod" $ | nindent 6 }}
      containers:
        - {{ include "trimtab.container" $ | indent 10 | trim }}
          args:
            - uninstall
            - --helm-hook
            - --components={{ join "," .components }}
            - --namespace={{ $.Release.Namespace }}
          resources: {{ toJson $.Values.resources }}
{{- end }}
