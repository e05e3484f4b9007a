apiVersion: v1
kind: ConfigMap
metadata: { name: unused }
data: { used: "yes" }
