{{/* Names are fixed, as those of the Leases and webhooks are: a cluster has one release. */}}

{{/* The components that are on, as a JSON list. */}}
{{- define "trimtab.components" -}}
{{- $on := list -}}
{{- range $component := list "tenancy" "scheduler" "flink" "fleet-hub" "fleet-agent" -}}
  {{- if (get $.Values (include "trimtab.key" $component)).enabled -}}
    {{- $on = append $on $component -}}
  {{- end -}}
{{- end -}}
{{- toJson $on -}}
{{- end -}}

{{/* A component's key in the values. */}}
{{- define "trimtab.key" -}}
{{- . | replace "-hub" "Hub" | replace "-agent" "Agent" -}}
{{- end -}}

{{/* The Deployment and the service account of a component. Takes (list $ COMPONENT). */}}
{{- define "trimtab.process" -}}
trimtab{{ if (first .).Values.processPerComponent }}-{{ last . }}{{ end }}
{{- end -}}

{{/* The components of each process, as a JSON object. */}}
{{- define "trimtab.processes" -}}
{{- $processes := dict -}}
{{- range $component := include "trimtab.components" . | fromJsonArray -}}
  {{- $name := include "trimtab.process" (list $ $component) -}}
  {{- $_ := set $processes $name (append (get $processes $name | default list) $component) -}}
{{- end -}}
{{- toJson $processes -}}
{{- end -}}

{{- define "trimtab.labels" -}}
app.kubernetes.io/part-of: trimtab
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
{{- end -}}

{{/* Services, and the hook that stops the pods, find a component by these. Takes a list of components. */}}
{{- define "trimtab.runs" -}}
{{- $labels := dict -}}
{{- range . }}{{ $_ := set $labels (print "runs.trimtab.dev/" .) "true" }}{{ end -}}
{{- toYaml $labels -}}
{{- end -}}

{{- define "trimtab.configNamespace" -}}
{{- .Values.scheduler.configNamespace | default .Release.Namespace -}}
{{- end -}}

{{/* Not empty if a namespace is ours to make: it is missing, or this release made it. Takes (list $ NAME). */}}
{{- define "trimtab.makesNamespace" -}}
{{- $release := (first .).Release -}}
{{- $found := lookup "v1" "Namespace" "" (last .) -}}
{{- $owner := dig "metadata" "annotations" dict $found -}}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") $release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $release.Namespace) -}}
{{- if and (ne (last .) $release.Namespace) (or (not $found) $isOurs) }}yes{{ end -}}
{{- end -}}

{{/* The configuration files of some components, as a JSON object. Takes (list $ COMPONENTS). */}}
{{- define "trimtab.files" -}}
{{- $values := (first .).Values -}}
{{- $flink := deepCopy ($values.flink.config | default dict) -}}
{{- with $values.flink.namespaces }}{{ $_ := set $flink "kubernetes.operator.watched.namespaces" (join "," .) }}{{ end -}}
{{- $files := dict -}}
{{- range $component, $content := dict "flink" $flink "fleet-hub" $values.fleetHub.config "fleet-agent" $values.fleetAgent.config -}}
  {{- if and $content (has $component (last $)) }}{{ $_ := set $files $component (toYaml $content) }}{{ end -}}
{{- end -}}
{{- if and $values.flink.logConfiguration (has "flink" (last .)) -}}
  {{- $files = merge $files (dict "flink" "") $values.flink.logConfiguration -}}
{{- end -}}
{{- toJson $files -}}
{{- end -}}

{{/*
A process's ports, and whether it serves webhooks and uses the host's network, as a JSON object. Takes (list $ COMPONENTS).
The defaults are repeated here because `helm upgrade --reuse-values` leaves out values that the last chart lacked.
*/}}
{{- define "trimtab.network" -}}
{{- $values := (first .).Values -}}
{{- $serves := not (empty (without (last .) "fleet-hub" "fleet-agent")) -}}
{{- $isHost := and $serves (not (empty $values.hostNetwork)) -}}
{{- $offset := 0 -}}
{{- if and $isHost $values.processPerComponent }}{{ $offset = get (dict "tenancy" 0 "scheduler" 1 "flink" 2) (first (last .)) }}{{ end -}}
{{- $network := dict "servesWebhooks" $serves "isHost" $isHost -}}
{{- range $name, $default := dict "webhooks" 9443 "metrics" 8081 "console" 9080 -}}
  {{- $_ := set $network $name (add (get ($values.ports | default dict) $name | default $default) $offset | toString) -}}
{{- end -}}
{{- toJson $network -}}
{{- end -}}

{{/* A hook's pod has no system priority class, since the quota that allows one may not exist while a hook runs. */}}
{{- define "trimtab.hookPod" -}}
{{- $values := .Values -}}
{{- if hasPrefix "system-" ($values.priorityClassName | default "") }}{{ $values = omit $values "priorityClassName" }}{{ end -}}
{{- include "trimtab.pod" (dict "Values" $values) -}}
{{- end -}}

{{/* What every pod of ours has. None names our scheduler, and our webhooks leave our namespace alone. */}}
{{- define "trimtab.pod" -}}
{{- $spec := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" -}}
{{- $_ := set $spec "securityContext" .Values.podSecurityContext -}}
{{- $secrets := list -}}
{{- range .Values.image.pullSecrets }}{{ $secrets = append $secrets (dict "name" .) }}{{ end -}}
{{- $_ := set $spec "imagePullSecrets" $secrets -}}
# A Service's variables would start with TRIMTAB_, as those of our flags do.
enableServiceLinks: false
{{- range $field, $value := $spec }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}

{{/* What every container of ours has. */}}
{{- define "trimtab.container" -}}
{{- $image := .Values.image -}}
name: trimtab
image: {{ print $image.repository (ternary (print ":" ($image.tag | default .Chart.AppVersion)) (print "@" $image.digest) (empty $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end -}}
