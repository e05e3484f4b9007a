# What the console's test looks at. Each object is applied by itself, in this order.
#
# Whatever has a name that starts with "refused" gets an error that holds HTML and credentials.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refusals}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, configmaps, services]}
      - {apiGroups: [apps], apiVersions: [v1], operations: [CREATE], resources: [deployments]}
  validations:
    - expression: "!(request.name == 'refused-pod')"
      message: "<img src=x onerror=alert(1)> see https://me:hunter2-user@example.com/why?token=hunter2-query"
    - expression: "!(request.name.startsWith('refused-job'))"
      message: "the password hunter2-message is wrong"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refusals}
spec: {policyName: refusals, validationActions: [Deny]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: trimtab-system}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules: [{name: provided}]
        queues:
          - name: root
            submitacl: "*"
            queues:
              - {name: batch, resources: {max: {vcore: 2}, guaranteed: {vcore: 1}}}
              - {name: open}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HNCConfiguration
metadata: {name: config}
spec: {resources: [{resource: secrets, mode: Propagate}]}
---
apiVersion: v1
kind: Namespace
metadata: {name: acme}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: shop, namespace: acme}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata: {name: company, namespace: acme}
spec: {hard: {secrets: "8"}}
---
apiVersion: v1
kind: Secret
metadata: {name: database, namespace: acme}
stringData: {password: hunter2-secret}
---
apiVersion: core.gardener.cloud/v1beta1
kind: Seed
metadata: {name: far}
spec: {provider: {type: local, region: "<svg onload=alert(2)>"}}
