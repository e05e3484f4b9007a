apiVersion: v1
kind: ConfigMap
metadata: { name: child }
data: { colour: {{ .Values.global.colour | quote }}, size: "{{ .Values.size }}" }
