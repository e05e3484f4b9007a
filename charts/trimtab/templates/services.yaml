{{- /*
A Service for each component's webhooks, whichever process runs it. So its host name, and with that its certificate,
outlasts a change of processPerComponent. The fleet has no webhooks.
*/}}
{{- range $component := without (include "trimtab.components" . | fromJsonArray) "fleet-hub" "fleet-agent" }}
---
apiVersion: v1
kind: Service
metadata:
  name: trimtab-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "trimtab.labels" $ | nindent 4 }}
spec:
  selector:
    {{- include "trimtab.runs" (list $component) | nindent 4 }}
  ports:
    - {name: webhooks, port: 443, targetPort: webhooks}
{{- end }}
