apiVersion: v1
kind: ConfigMap
metadata: { name: own }
data:
  version: {{ .Capabilities.KubeVersion | quote }}
  deployments: {{ .Capabilities.APIVersions.Has "apps/v1/Deployment" | quote }}
  removed: {{ .Capabilities.APIVersions.Has "policy/v1beta1" | quote }}
  release: {{ toJson .Release | quote }}
