# The demo of `trimtab up`: a company whose quota of four pods is full.
#
#   acme
#   ├── research
#   │   └── vision
#   └── shop
#       └── checkout
#
# With `kubectl apply`, repeat the command until it succeeds: each subnamespace appears a moment after its anchor.
apiVersion: v1
kind: Namespace
metadata: {name: acme}
---
# This bounds the sum over acme and every namespace below it.
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata: {name: company, namespace: acme}
spec:
  hard: {pods: "4"}
---
# Role bindings are copied down the tree, so this group administers all of it.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: admins, namespace: acme}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: acme-admins}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: research, namespace: acme}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: shop, namespace: acme}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: vision, namespace: research}
---
apiVersion: hnc.x-k8s.io/v1alpha2
kind: SubnamespaceAnchor
metadata: {name: checkout, namespace: shop}
---
# A quota further down can only tighten the one above.
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HierarchicalResourceQuota
metadata: {name: team, namespace: shop}
spec:
  hard: {requests.cpu: "4"}
---
apiVersion: v1
kind: Pod
metadata: {name: storefront, namespace: shop}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        requests: {cpu: "1"}
---
apiVersion: v1
kind: Pod
metadata: {name: cart, namespace: checkout}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        requests: {cpu: 500m}
---
apiVersion: v1
kind: Pod
metadata: {name: payments, namespace: checkout}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
      resources:
        requests: {cpu: 500m}
---
apiVersion: v1
kind: Pod
metadata: {name: training, namespace: vision}
spec:
  containers:
    - name: main
      image: busybox
      command: [sleep, infinity]
