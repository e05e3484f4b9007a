apiVersion: v1
kind: ConfigMap
metadata: { name: before, annotations: { helm.sh/hook: pre-install, helm.sh/hook-weight: "-5" } }
data: { step: "{{ .Values.step }}" }
---
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  annotations: { helm.sh/hook: pre-install }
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
metadata: { name: own }
data: { step: "{{ .Values.step }}" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: after, annotations: { helm.sh/hook: post-install } }
data: { step: "{{ .Values.step }}", install: "{{ .Release.IsInstall }}" }
