{{- /* It covers the hooks' pods too, since the API server must reach the one that checks the webhook port. */}}
{{- $values := .Values.networkPolicy | default dict }}
{{- if $values.enabled }}
{{- if .Values.hostNetwork }}
  {{- fail "networkPolicy.enabled cannot be set with hostNetwork: a NetworkPolicy does not protect pods on the host's network" }}
{{- end }}
{{- $labels := include "trimtab.labels" . | fromYaml }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trimtab
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  podSelector:
    matchLabels: {{ pick $labels "app.kubernetes.io/part-of" "app.kubernetes.io/instance" | toJson }}
  policyTypes: [Ingress{{ if $values.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port := list "webhooks" "metrics" }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with get $values (print $port "From") }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- range $values.extraIngress }}
    - {{ toJson . }}
    {{- end }}
  {{- with $values.egress }}
  egress: {{ toJson . }}
  {{- end }}
{{- end }}
