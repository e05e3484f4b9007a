{{- /* Some clusters, such as GKE's, admit a pod of a system priority class only where a quota names that class. */}}
{{- if hasPrefix "system-" (.Values.priorityClassName | default "") }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: trimtab-critical-pods
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "trimtab.labels" . | nindent 4 }}
spec:
  hard: {pods: "1k"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote .Values.priorityClassName }}]}
{{- end }}
