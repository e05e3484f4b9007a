apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  annotations: { helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded }
spec:
  template:
    metadata:
      annotations: { simulation.trimtab.dev/run-for: 1s }
    spec:
      restartPolicy: Never
      containers: [{ name: work, image: work }]
---
apiVersion: v1
kind: ConfigMap
metadata: { name: before, annotations: { helm.sh/hook: pre-upgrade } }
data: { own: '{{ dig "data" "step" "none" (lookup "v1" "ConfigMap" .Release.Namespace "own") }}' }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: own }
data: { step: "{{ .Values.step }}" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: after, annotations: { helm.sh/hook: "post-install,post-upgrade" } }
data: { upgrade: "{{ .Release.IsUpgrade }}", revision: "{{ .Release.Revision }}" }
