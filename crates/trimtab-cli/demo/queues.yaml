# The scheduler's demo in `trimtab up`: two queues, one of which is full.
#
#   root
#   └── batch          max 6 CPUs
#       ├── reports    guaranteed 1
#       └── training   max 2
apiVersion: v1
kind: Namespace
metadata: {name: batch}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: trimtab-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          # The queue that a pod asks for, or else one named after its namespace.
          - name: provided
          - {name: tag, value: namespace, create: true}
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: batch
                resources:
                  max: {vcore: 6}
                queues:
                  - name: reports
                    resources:
                      guaranteed: {vcore: 1}
                  - name: training
                    resources:
                      max: {vcore: 2}
---
apiVersion: v1
kind: Pod
metadata:
  name: report
  namespace: batch
  labels: {applicationId: report, queue: root.batch.reports}
spec:
  schedulerName: trimtab
  containers:
    - {name: main, image: busybox, resources: {requests: {cpu: "1"}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-1
  namespace: batch
  labels: {applicationId: train, queue: root.batch.training}
spec:
  schedulerName: trimtab
  containers:
    - {name: main, image: busybox, resources: {requests: {cpu: "1"}}}
---
apiVersion: v1
kind: Pod
metadata:
  name: train-2
  namespace: batch
  labels: {applicationId: train, queue: root.batch.training}
spec:
  schedulerName: trimtab
  containers:
    - {name: main, image: busybox, resources: {requests: {cpu: "1"}}}
---
# The nodes have room for this one, and its queue has none.
apiVersion: v1
kind: Pod
metadata:
  name: train-3
  namespace: batch
  labels: {applicationId: train, queue: root.batch.training}
spec:
  schedulerName: trimtab
  containers:
    - {name: main, image: busybox, resources: {requests: {cpu: "1"}}}
