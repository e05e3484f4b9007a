{{/* The arguments of a process, as a YAML list. Takes (list $ COMPONENTS). */}}
{{- define "trimtab.arguments" -}}
{{- $root := first . -}}
{{- $components := last . -}}
{{- $values := $root.Values -}}
{{- $files := include "trimtab.files" . | fromJson -}}
{{- $network := include "trimtab.network" . | fromJson -}}
- run
- --components={{ join "," $components }}
- --namespace={{ $root.Release.Namespace }}
{{- /* An idle process stops sooner than its Services forget it. */}}
- --shutdown-delay=5s
- --log-format={{ $values.log.format }}
- --log-level={{ $values.log.level }}
{{- /* A default is left out, so that extraArgs and extraEnv can set the same flag. */}}
{{- if ne $network.metrics "8081" }}
- --probe-address=:{{ $network.metrics }}
{{- end }}
{{- if ne $network.console "9080" }}
- --console-address=127.0.0.1:{{ $network.console }}
{{- end }}
{{- if ne $network.webhooks "9443" }}
- --webhook-address=:{{ $network.webhooks }}
{{- end }}
{{- if $network.isHost }}
- --trust-loopback=false
- --console-password-file=/etc/trimtab-console/password
{{- end }}
{{- if has "tenancy" $components }}
  {{- /* An upgrade writes to the chart's namespaces, and must be able to mend a tenancy that is down. */}}
  {{- $excluded := $values.tenancy.excludedNamespaces | default list }}
  {{- if or $values.fleetHub.enabled $values.fleetAgent.enabled }}{{ $excluded = append $excluded "garden" }}{{ end }}
  {{- if $values.fleetHub.enabled }}{{ $excluded = append $excluded "gardener-system-seed-lease" }}{{ end }}
  {{- if and $values.scheduler.enabled $values.scheduler.configNamespace }}{{ $excluded = append $excluded $values.scheduler.configNamespace }}{{ end }}
  {{- range uniq $excluded }}
- --excluded-namespace={{ . }}
  {{- end }}
{{- end }}
{{- if has "scheduler" $components }}
- --scheduler-config-namespace={{ include "trimtab.configNamespace" $root }}
  {{- if $values.scheduler.tenantQueues }}
- --tenant-queues
  {{- end }}
  {{- if $values.scheduler.publishIdleCpus }}
- --publish-idle-cpus
  {{- end }}
  {{- if $values.scheduler.takeover }}
- --scheduler-takeover
  {{- end }}
  {{- with $values.scheduler.names }}
- --scheduler-names={{ join "," . }}
  {{- end }}
{{- end }}
{{- if and (has "flink" $components) $values.flink.gangs }}
- --flink-gangs
{{- end }}
{{- if hasKey $files "flink" }}
- --flink-conf-dir=/etc/trimtab/flink
{{- end }}
{{- if hasKey $files "fleet-hub" }}
- --hub-config=/etc/trimtab/fleet-hub/config.yaml
{{- end }}
{{- if hasKey $files "fleet-agent" }}
- --agent-config=/etc/trimtab/fleet-agent/config.yaml
{{- end }}
{{- range $component := $components }}
  {{- range (get $values (include "trimtab.key" $component)).extraArgs }}
- {{ toJson . }}
  {{- end }}
{{- end }}
{{- range $values.extraArgs }}
- {{ toJson . }}
{{- end }}
{{- end -}}
