{{- if and .Values.scheduler.enabled .Values.scheduler.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-defaults
  namespace: {{ include "trimtab.configNamespace" . | quote }}
  labels:
    {{- include "trimtab.labels" . | nindent 4 }}
data:
  {{- toYaml .Values.scheduler.config | nindent 2 }}
{{- end }}
