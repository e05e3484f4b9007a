apiVersion: v1
kind: ConfigMap
metadata:
  name: hello
data:
  greeting: {{ .Values.greeting | quote }}
  member: {{ .Values.gardener.seed.name | quote }}
  region: {{ .Values.gardener.seed.region | quote }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
spec:
  selector:
    matchLabels: { app: hello }
  template:
    metadata:
      labels: { app: hello }
    spec:
      containers:
        - name: hello
          image: {{ .Values.gardener.images.hello | default "busybox" | quote }}
          command: [sleep, "86400"]
          env: [{ name: SEED_NAME, value: {{ .Values.gardener.seed.name | quote }} }]
          envFrom: [{ configMapRef: { name: hello } }]
