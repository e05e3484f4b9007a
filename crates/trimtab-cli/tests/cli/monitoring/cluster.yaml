# A tenant with a busy team and an idle one, and a namespace whose parent is missing.
{apiVersion: v1, kind: Namespace, metadata: {name: acme}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: idle}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: orphan}}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata: {name: hierarchy, namespace: shop}
spec: {parent: acme}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata: {name: hierarchy, namespace: idle}
spec: {parent: acme}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchyConfiguration
metadata: {name: hierarchy, namespace: orphan}
spec: {parent: gone}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: company
  namespace: acme
  annotations: {trimtab.dev/queue-guaranteed: "cpu=2,memory=1Gi,nvidia.com/gpu=2"}
spec:
  hard: {requests.cpu: 20, requests.memory: 8Gi, pods: 50}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: share
  namespace: idle
  annotations: {trimtab.dev/queue-guaranteed: cpu=1500m}
spec:
  hard: {pods: 5}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: urgent}
value: 100
---
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: trimtab-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules: [{name: tag, value: namespace, create: true}]
        queues: [{name: root, submitacl: "*", properties: {preemption.delay: 1s}}]
