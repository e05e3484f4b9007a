{{- /* Each process: its service account, configuration files, Deployment and disruption budget. */}}
{{- if and .Values.flink.enabled .Values.flink.gangs (not .Values.scheduler.enabled) }}
  {{- fail "flink.gangs needs scheduler.enabled: nothing else would place Flink's pods" }}
{{- end }}
{{- range $name, $components := include "trimtab.processes" . | fromJson }}
{{- $own := ternary (get $.Values (include "trimtab.key" (first $components))) dict $.Values.processPerComponent }}
{{- $files := include "trimtab.files" (list $ $components) | fromJson }}
{{- $network := include "trimtab.network" (list $ $components) | fromJson }}
{{- $selector := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" $.Release.Name }}
{{- $labels := merge (dict) $selector (include "trimtab.labels" $ | fromYaml) (include "trimtab.runs" $components | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" $.Release.Namespace "labels" $labels }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
  {{- with merge (dict) ($own.serviceAccountAnnotations | default dict) ($.Values.serviceAccountAnnotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
{{- with $files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ $.Values.replicas }}
  strategy:
    {{- /* A new pod may need the host ports that an old one holds. */}}
    rollingUpdate: {maxUnavailable: {{ ternary 1 0 $network.isHost }}, maxSurge: 1}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels:
        {{- merge (dict) $labels ($.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- /* Some keys are read only at the start. */}}
        {{- merge (dict "trimtab.dev/files" (toJson $files | sha256sum)) ($.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "trimtab.pod" $ | nindent 6 }}
      {{- if $network.isHost }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # The shutdown delay, 25 s for runs under way, and the steps after them.
      terminationGracePeriodSeconds: 50
      topologySpreadConstraints:
        {{- with $.Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ toJson $selector }}
        {{- end }}
        {{- end }}
      containers:
        - {{ include "trimtab.container" $ | indent 10 | trim }}
          args:
            {{- include "trimtab.arguments" (list $ $components) | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with $.Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The console stays on loopback, for `kubectl port-forward`.
          ports:
            - {name: metrics, containerPort: {{ $network.metrics }}}
            - {name: webhooks, containerPort: {{ $network.webhooks }}}
            {{- if $network.isHost }}
            - {name: console, containerPort: {{ $network.console }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ $own.resources | default $.Values.resources | toJson }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $files }}
            - {name: files, mountPath: /etc/trimtab, readOnly: true}
            {{- end }}
            {{- if $network.isHost }}
            - {name: console, mountPath: /etc/trimtab-console, readOnly: true}
            {{- end }}
            {{- with $.Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: {{ quote $.Values.tmpSizeLimit }}}
        {{- if $files }}
        - name: files
          configMap:
            name: {{ $name }}
            items:
              {{- range keys $files | sortAlpha }}
              - {key: {{ . }}, path: {{ ternary (print "flink/" .) (print . "/config.yaml") (contains "." .) }}}
              {{- end }}
        {{- end }}
        {{- if $network.isHost }}
        - name: console
          secret: {secretName: trimtab-console}
        {{- end }}
        {{- with $.Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- if $.Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  maxUnavailable: {{ toJson $.Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}
