apiVersion: batch/v1
kind: Job
metadata:
  name: lasting
spec:
  template:
    metadata:
      annotations: { simulation.trimtab.dev/run-for: 1s }
    spec:
      restartPolicy: Never
      containers: [{ name: work, image: work }]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: brief-{{ .Values.step }}
spec:
  ttlSecondsAfterFinished: 0
  template:
    metadata:
      annotations: { simulation.trimtab.dev/run-for: 1s }
    spec:
      restartPolicy: Never
      containers: [{ name: work, image: work }]
