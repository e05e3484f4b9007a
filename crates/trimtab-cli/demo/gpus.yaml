# The demo of gangs in `trimtab up`, on two racks of two nodes with 8 GPUs each.
apiVersion: v1
kind: Namespace
metadata: {name: lab}
---
# It takes three nodes, and states that it runs for two hours at most.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: lab
  annotations: {trimtab.dev/gang: "true"}
spec:
  parallelism: 3
  completions: 3
  activeDeadlineSeconds: 7200
  template:
    spec:
      schedulerName: trimtab
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: busybox
          # A simulated node ends the pod when this command would, ten minutes before the deadline.
          command: [sleep, "6600"]
          resources:
            requests: {cpu: "8"}
            limits: {nvidia.com/gpu: 8}
---
# It needs both nodes of one rack, so it waits for pretrain, whose deadline gives it an expected start.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: lab
  annotations:
    trimtab.dev/gang: "true"
    kai.scheduler/topology-required-placement: example.com/rack
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: trimtab
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: main
          image: busybox
          resources:
            requests: {cpu: "8"}
            limits: {nvidia.com/gpu: 8}
