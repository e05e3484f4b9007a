apiVersion: v1
kind: ConfigMap
metadata: { name: own }
data: { step: "{{ .Values.step }}" }
