{{- /* Under hostNetwork the loopback interface is the node's, so it no longer protects the console. */}}
{{- if .Values.hostNetwork }}
{{- $stored := dig "data" "password" "" (lookup "v1" "Secret" .Release.Namespace "trimtab-console") }}
apiVersion: v1
kind: Secret
metadata:
  name: trimtab-console
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "trimtab.labels" . | nindent 4 }}
data:
  password: {{ $stored | default (randAlphaNum 32 | b64enc) | quote }}
{{- end }}
