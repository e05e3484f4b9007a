# A stateful job with high availability. Put in your image, jar and storage.
apiVersion: v1
kind: ServiceAccount
metadata: {name: flink}
---
# In native mode the JobManager starts its own TaskManagers, and keeps its HA data in ConfigMaps.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: flink}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, list, watch, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, get, list, watch, update, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: flink}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: flink}
subjects: [{kind: ServiceAccount, name: flink}]
---
apiVersion: flink.apache.org/v1beta1
kind: FlinkDeployment
metadata: {name: orders}
spec:
  image: example.com/orders:1
  flinkVersion: v2_2
  serviceAccount: flink
  flinkConfiguration:
    execution.checkpointing:
      interval: 1 min
      dir: s3://state/checkpoints
      savepoint-dir: s3://state/savepoints
    high-availability: {type: kubernetes, storageDir: s3://state/ha}
  jobManager: {resources: {requests: {cpu: 500m, memory: 1Gi}}}
  taskManager: {resources: {requests: {cpu: 1, memory: 2Gi}}}
  job:
    jarURI: local:///opt/flink/usrlib/orders.jar
    parallelism: 2
    upgradeMode: savepoint
