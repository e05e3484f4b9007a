# acme's queue is full, corp's quota is full, and a policy refuses the namespace blocked.
# The tenant ann has the role admin in shop and in lab.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: acme}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: corp}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: batch}}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata: {name: blocked}
    spec:
      matchConstraints:
        resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [namespaces]}]
      validations: [{expression: object.metadata.name != 'blocked', message: "not \e[31mthis name"}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata: {name: blocked}
    spec: {policyName: blocked, validationActions: [Deny]}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: yunikorn-configs, namespace: trimtab-system}
    data:
      queues.yaml: |
        partitions:
          - name: default
            placementrules: [{name: fixed, value: root.nightly}]
            queues: [{name: root, submitacl: "*", queues: [{name: nightly, resources: {max: {memory: 2Gi}}}]}]
  - apiVersion: hnc.x-k8s.io/v1alpha2
    kind: HierarchicalResourceQuota
    metadata: {name: company, namespace: acme, annotations: {trimtab.dev/queue-max: cpu=4}}
    spec: {hard: {pods: "40"}}
  - apiVersion: hnc.x-k8s.io/v1alpha2
    kind: HierarchicalResourceQuota
    metadata: {name: company, namespace: corp}
    spec: {hard: {pods: "2"}}
  - {apiVersion: hnc.x-k8s.io/v1alpha2, kind: SubnamespaceAnchor, metadata: {name: shop, namespace: acme}}
  - {apiVersion: hnc.x-k8s.io/v1alpha2, kind: SubnamespaceAnchor, metadata: {name: rival-a, namespace: acme}}
  - {apiVersion: hnc.x-k8s.io/v1alpha2, kind: SubnamespaceAnchor, metadata: {name: lab, namespace: corp}}
  - {apiVersion: hnc.x-k8s.io/v1alpha2, kind: SubnamespaceAnchor, metadata: {name: rival-b, namespace: corp}}
  - {apiVersion: core.gardener.cloud/v1beta1, kind: Seed, metadata: {name: east}, spec: {provider: {type: t, region: r}}}
  - apiVersion: hnc.x-k8s.io/v1alpha2
    kind: HierarchicalResourceQuota
    metadata: {name: team, namespace: shop, annotations: {trimtab.dev/queue-max: cpu=3}}
    spec: {hard: {pods: "20"}}
  - apiVersion: hnc.x-k8s.io/v1alpha2
    kind: HierarchicalResourceQuota
    metadata: {name: team, namespace: lab}
    spec: {hard: {pods: "9"}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: own, namespace: batch}, spec: {hard: {pods: "2"}}}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: ann, namespace: shop}
    roleRef: &admin {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
    subjects: [{kind: User, name: ann}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: ann, namespace: lab}
    roleRef: *admin
    subjects: [{kind: User, name: ann}]
  # As if a replica ran in the cluster, in the namespace batch, where bob may read Leases and not forward ports.
  - apiVersion: coordination.k8s.io/v1
    kind: Lease
    metadata: {name: trimtab-flink, namespace: batch}
    spec: {holderIdentity: "leader_127.0.0.1:9080_batch_0f", renewTime: "2020-01-01T00:00:00.000000Z"}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: bob, namespace: batch}
    rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: bob, namespace: batch}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bob}
    subjects: [{kind: User, name: bob}]
