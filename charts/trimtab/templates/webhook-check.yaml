{{- /*
Webhooks that the API server cannot reach would block the cluster, and their pods would still be ready. So before Helm changes
anything, a pod on the same network and port has the API server call a test webhook, through a Service of its own.

A port that a Deployment already uses is not tested again. Under hostNetwork the test could not even bind it.
*/}}
{{- $inUse := list }}
{{- range $name := list "trimtab" "trimtab-tenancy" "trimtab-scheduler" "trimtab-flink" }}
  {{- $pod := dig "spec" "template" "spec" dict (lookup "apps/v1" "Deployment" $.Release.Namespace $name) }}
  {{- range $pod.containers }}{{ range .ports }}
    {{- if eq (.name | default "") "webhooks" }}{{ $inUse = append $inUse (printf "%v %v" (int .containerPort) (empty $pod.hostNetwork)) }}{{ end }}
  {{- end }}{{ end }}
{{- end }}
{{- $ports := list }}
{{- range $components := include "trimtab.processes" . | fromJson }}
  {{- $network := include "trimtab.network" (list $ $components) | fromJson }}
  {{- if and $network.servesWebhooks (not (has (printf "%v %v" $network.webhooks (not $network.isHost)) $inUse)) }}
    {{- $ports = append $ports $network.webhooks | uniq }}
  {{- end }}
{{- end }}

{{- if and $ports (ne (toString .Values.checkWebhooks) "false") }}
{{- $name := "trimtab-webhook-check" }}
{{- $events := "pre-install,pre-upgrade" }}
{{- $labels := include "trimtab.labels" . | fromYaml }}
{{- $annotations := dict "helm.sh/hook" $events "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $global := dict "name" $name "labels" $labels "annotations" $annotations }}
{{- $local := merge (dict "namespace" .Release.Namespace) $global }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $global }}
rules:
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], verbs: [create]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames:
      {{- range $ports }}
      - {{ $name }}-{{ . }}
      {{- end }}
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $local }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
{{- range $kind, $metadata := dict "ClusterRole" $global "Role" $local }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- range $port := $ports }}
{{- $selector := dict "app.kubernetes.io/name" (print $name "-" $port) }}
---
apiVersion: v1
kind: Service
metadata: {{ merge (dict "name" (print $name "-" $port)) $local | toJson }}
spec:
  selector: {{ toJson $selector }}
  publishNotReadyAddresses: true
  ports:
    - {name: webhooks, port: 443, targetPort: {{ $port }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-{{ $port }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations:
    helm.sh/hook: {{ $events }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
    # One that failed stays for its log, without its rights.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels: {{ merge (dict) $selector $labels ($.Values.podLabels | default dict) | toJson }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      {{- include "trimtab.hookPod" $ | nindent 6 }}
      {{- if $.Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      containers:
        - {{ include "trimtab.container" $ | indent 10 | trim }}
          args:
            - check-webhooks
            - --namespace={{ $.Release.Namespace }}
            - --webhook-address=:{{ $port }}
            - --name={{ $name }}-{{ $port }}
          ports:
            - {name: webhooks, containerPort: {{ $port }}}
          resources: {{ toJson $.Values.resources }}
{{- end }}
{{- end }}
