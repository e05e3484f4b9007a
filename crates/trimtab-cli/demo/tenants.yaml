# The demo of `trimtab up` for tenancy and the scheduler together: three teams share 12 CPUs.
#
#   studio          refused above 40 CPUs, queued above 12
#   ├── analytics   guaranteed 4
#   ├── render      guaranteed 4, and twice the weight
#   └── web
apiVersion: v1
kind: Namespace
metadata: {name: studio}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: studio
  namespace: studio
  annotations: {trimtab.dev/queue-max: cpu=12}
spec:
  hard: {requests.cpu: "40"}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: analytics, namespace: studio}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: render, namespace: studio}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: web, namespace: studio}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: share
  namespace: analytics
  annotations: {trimtab.dev/queue-guaranteed: cpu=4}
spec:
  hard: {requests.cpu: "16"}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata:
  name: share
  namespace: render
  annotations: {trimtab.dev/queue-guaranteed: cpu=4, trimtab.dev/queue-weight: "2"}
spec:
  hard: {requests.cpu: "16"}
---
# A service that leaves its CPUs idle.
apiVersion: v1
kind: Pod
metadata:
  name: site
  namespace: web
  labels: {applicationId: site}
spec:
  schedulerName: trimtab
  nodeSelector: {kubernetes.io/hostname: node-0}
  containers:
    - {name: main, image: busybox, resources: {requests: {cpu: "2", memory: 1Gi}}}
---
# A gang: its three pods start together or not at all.
apiVersion: batch/v1
kind: Job
metadata: {name: film, namespace: render}
spec:
  parallelism: 3
  template:
    metadata:
      labels: {applicationId: film}
      annotations:
        yunikorn.apache.org/task-group-name: frames
        yunikorn.apache.org/task-groups: '[{"name": "frames", "minMember": 3, "minResource": {"cpu": "2", "memory": "4Gi"}}]'
    spec:
      schedulerName: trimtab
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {requests: {cpu: "2", memory: 4Gi}}}
---
# Four of these fill the studio's queue, and two wait.
apiVersion: batch/v1
kind: Job
metadata: {name: reports, namespace: analytics}
spec:
  parallelism: 6
  template:
    metadata:
      labels: {applicationId: reports}
    spec:
      schedulerName: trimtab
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {requests: {cpu: "1", memory: 2Gi}}}
---
# A second gang, which waits whole.
apiVersion: batch/v1
kind: Job
metadata: {name: sequel, namespace: render}
spec:
  parallelism: 2
  template:
    metadata:
      labels: {applicationId: sequel}
      annotations:
        yunikorn.apache.org/task-group-name: frames
        yunikorn.apache.org/task-groups: '[{"name": "frames", "minMember": 2, "minResource": {"cpu": "2", "memory": "4Gi"}}]'
    spec:
      schedulerName: trimtab
      restartPolicy: Never
      containers:
        - {name: main, image: busybox, resources: {requests: {cpu: "2", memory: 4Gi}}}
---
# Simulated nodes report no usage, so this offer of the service's CPUs is written by hand. It ends in the year 2100.
apiVersion: titus.netflix.com/v1
kind: OpportunisticResource
metadata:
  name: site-is-idle
  namespace: default
  labels: {node_name: node-0}
spec:
  capacity: {cpu: 2}
  window: {start: 0, end: 4102444800000}
---
# A short pod, which borrows them although the queue is full.
apiVersion: v1
kind: Pod
metadata:
  name: thumbnails
  namespace: web
  labels: {applicationId: thumbnails}
  annotations: {predictions.scheduler.titus.netflix.com/runtime: 90s}
spec:
  schedulerName: trimtab
  containers:
    - {name: main, image: busybox, resources: {requests: {cpu: "2", memory: 256Mi}}}
