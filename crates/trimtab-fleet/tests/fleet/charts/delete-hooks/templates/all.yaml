apiVersion: batch/v1
kind: Job
metadata:
  name: drain
  annotations: { helm.sh/hook: pre-delete }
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
metadata: { name: after, annotations: { helm.sh/hook: post-delete } }
data: { step: "{{ .Values.step }}" }
