{{- $login := lookup "v1" "Secret" .Release.Namespace "login" }}
{{- $visits := lookup "v1" "ConfigMap" .Release.Namespace "visits" }}
apiVersion: v1
kind: Secret
metadata: { name: login }
data:
  password: {{ dig "data" "password" (randAlpha 16 | b64enc) $login }}
stringData: { user: admin }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: visits }
data: { count: '{{ dig "data" "count" "0" $visits | add1 }}' }
