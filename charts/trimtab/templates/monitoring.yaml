{{- /* For the Prometheus Operator and Grafana's sidecar. `helm upgrade --reuse-values` may leave out any of these values. */}}
{{- $values := .Values.monitoring | default dict }}
{{- if $values.enabled }}
{{- $ours := include "trimtab.labels" . | fromYaml }}
{{- $local := dict "namespace" .Release.Namespace "labels" $ours }}
{{- $selected := dict "name" "trimtab" "namespace" .Release.Namespace "labels" (merge (dict) $ours ($values.labels | default dict)) }}
{{- if not $values.tokenSecret }}
{{- /* A PodMonitor takes its token from a Secret. This account may do nothing else. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ merge (dict "name" "trimtab-metrics") $local | toJson }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata: {{ merge (dict "name" "trimtab-metrics" "annotations" (dict "kubernetes.io/service-account.name" "trimtab-metrics")) $local | toJson }}
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ dict "name" "trimtab-metrics" "labels" $ours | toJson }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ dict "name" "trimtab-metrics" "labels" $ours | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-metrics}
subjects:
  - {kind: ServiceAccount, name: trimtab-metrics, namespace: {{ quote .Release.Namespace }}}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ toJson $selected }}
spec:
  jobLabel: app.kubernetes.io/part-of
  selector:
    matchLabels: {{ pick $ours "app.kubernetes.io/part-of" "app.kubernetes.io/instance" | toJson }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $values.interval | default "30s" }}
      # A quota's series have the quota's namespace, not ours.
      honorLabels: true
      authorization:
        credentials: {name: {{ $values.tokenSecret | default "trimtab-metrics" | quote }}, key: token}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_name], targetLabel: deployment}
{{- $all := list }}
{{- range $name, $components := include "trimtab.processes" . | fromJson }}
  {{- /* A dead replica has no series of its own, and a deleted pod is not even a target. */}}
  {{- $expression := printf `absent(up{job="trimtab",deployment=%q} == 1)` $name }}
  {{- $summary := printf "No replica of the Deployment %s answers." $name }}
  {{- $description := printf "It runs %s. Its webhooks refuse requests until a replica is back." (join ", " $components) }}
  {{- $all = append $all (dict "alert" "TrimtabDown" "expr" $expression "for" "1m" "labels" (dict "severity" "critical" "deployment" $name) "annotations" (dict "summary" $summary "description" $description)) }}
{{- end }}
{{- $rules := list }}
{{- range concat $all (first (.Files.Get "monitoring/alerts.yaml" | fromYaml).groups).rules }}
  {{- if not (has .alert ($values.disabledAlerts | default list)) }}{{ $rules = append $rules . }}{{ end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ toJson $selected }}
spec:
  groups:
    - name: trimtab
      rules:
        {{- toYaml $rules | nindent 8 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) $ours ($values.dashboardLabels | default (dict "grafana_dashboard" "1")) | toJson }}
data:
  trimtab.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
