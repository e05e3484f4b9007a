apiVersion: v1
kind: ConfigMap
metadata: { name: own, annotations: { resources.gardener.cloud/mode: Normal } }
data: { values: {{ toJson .Values | quote }} }
