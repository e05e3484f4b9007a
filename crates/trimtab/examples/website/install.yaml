apiVersion: v1
kind: Namespace
metadata: { name: websites }
---
apiVersion: v1
kind: ConfigMap
metadata: { name: directory, namespace: websites }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: controller, namespace: websites }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: websites }
rules:
  - { apiGroups: [example.com], resources: [websites], verbs: [list, watch, patch] }
  - { apiGroups: [example.com], resources: [websites/status], verbs: [patch] }
  - { apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch, delete] }
  - { apiGroups: [""], resources: [events], verbs: [create, patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: websites }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: websites }
subjects: [{ kind: ServiceAccount, name: controller, namespace: websites }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: websites, namespace: websites }
rules:
  - { apiGroups: [""], resources: [configmaps], verbs: [list, watch, patch] }
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: websites, namespace: websites }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: websites }
subjects: [{ kind: ServiceAccount, name: controller, namespace: websites }]
