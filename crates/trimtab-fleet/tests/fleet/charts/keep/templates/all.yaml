apiVersion: v1
kind: ConfigMap
metadata: { name: kept, annotations: { helm.sh/resource-policy: keep } }
data: { step: "{{ .Values.step }}" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: plain }
data: { step: "{{ .Values.step }}" }
{{- if eq (int .Values.step) 1 }}
---
apiVersion: v1
kind: ConfigMap
metadata: { name: kept-early, annotations: { helm.sh/resource-policy: keep } }
data: { step: "{{ .Values.step }}" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: plain-early }
data: { step: "{{ .Values.step }}" }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: alike-early }
{{- end }}
