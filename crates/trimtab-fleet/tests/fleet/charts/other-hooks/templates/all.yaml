apiVersion: v1
kind: ConfigMap
metadata: { name: tested, annotations: { helm.sh/hook: test } }
data: { step: "{{ .Values.step }}" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: back, annotations: { helm.sh/hook: "pre-rollback,post-rollback" } }
data: { step: "{{ .Values.step }}" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: own }
data: { filled: "no" }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: own, annotations: { helm.sh/hook: "post-install,post-upgrade" } }
data: { filled: "yes" }
