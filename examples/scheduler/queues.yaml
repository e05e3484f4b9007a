# A queue file for two teams that share a cluster. Check it, and then put it in force:
#
#   trimtab check queues.yaml
#   kubectl create configmap yunikorn-configs -n trimtab-system --from-file=queues.yaml --dry-run=client -o yaml | kubectl apply -f -
partitions:
  - name: default
    nodesortpolicy: {type: binpacking}
    placementrules:
      # The queue that a pod asks for, if its sender may use it.
      - name: provided
      # Otherwise a queue of the sender's own.
      - name: user
        create: true
        parent: {name: fixed, value: root.sandbox}
    queues:
      - name: root
        adminacl: " platform"
        queues:
          - name: analytics
            submitacl: " analysts"
            resources: &team
              guaranteed: {vcore: 40, memory: 160Gi}
              max: {vcore: 100, memory: 400Gi}
            properties: {application.sort.policy: fair}
          - name: training
            submitacl: " researchers"
            resources: *team
            limits:
              - limit: nobody takes all the GPUs
                users: ["*"]
                maxresources: {nvidia.com/gpu: 4}
          - name: sandbox
            parent: true
            submitacl: "*"
            properties: {priority.offset: "-100"}
            childtemplate:
              maxapplications: 3
              resources:
                max: {vcore: 4, memory: 16Gi}
