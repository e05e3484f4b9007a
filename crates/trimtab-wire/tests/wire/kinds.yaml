# One object of each built-in kind. The test adds a label and an annotation, names those without a
# name "sample", and writes any status through the subresource. Nothing here is ever called or run.
apiVersion: v1
kind: Namespace
metadata: {name: wire}
status:
  conditions: [{type: Audited, status: "True", reason: Checked, lastTransitionTime: "2024-02-29T23:59:59Z"}]
---
apiVersion: v1
kind: Pod
metadata:
  finalizers: [example.com/hold]
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: sample, uid: a1, controller: true, blockOwnerDeletion: false}]
spec:
  nodeName: sample
  terminationGracePeriodSeconds: 0
  automountServiceAccountToken: false
  securityContext: {runAsUser: 0, supplementalGroups: [0, 4000], sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 7
          podAffinityTerm: {topologyKey: zone, labelSelector: {matchExpressions: [{key: tier, operator: In, values: [a, b]}]}, namespaceSelector: {}}
  volumes:
    - {name: scratch, emptyDir: {sizeLimit: 1.5Gi}}
    - {name: settings, configMap: {name: sample, optional: false, items: [{key: a, path: a, mode: 0}]}}
    - {name: identity, projected: {sources: [{secret: {name: sample}}, {downwardAPI: {items: [{path: cpu, resourceFieldRef: {containerName: app, resource: limits.cpu}}]}}]}}
    - {name: claim, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1G}}}}}}
  initContainers: [{name: helper, image: helper, restartPolicy: Always}]
  containers:
    - name: app
      image: app:1
      args: ["", "--name=☃"]
      env: [{name: EMPTY}, {name: KEY, valueFrom: {secretKeyRef: {name: sample, key: a}}}]
      ports: [{name: web, containerPort: 8080}]
      resources: {requests: {cpu: 0.25, memory: 64Mi}, limits: {cpu: 1}}
      livenessProbe: {httpGet: {port: web, httpHeaders: [{name: Empty, value: ""}]}}
      readinessProbe: {tcpSocket: {port: 8080}}
      startupProbe: {grpc: {port: 9000}}
      volumeMounts: [{name: scratch, mountPath: /scratch, readOnly: true}]
status:
  phase: Running
  startTime: "1970-01-01T00:00:00Z"
  podIPs: [{ip: 192.0.2.7}]
  podIP: 192.0.2.7
  conditions: [{type: Ready, status: "False", lastTransitionTime: "1969-12-31T23:59:59Z"}]
  containerStatuses:
    - {name: app, image: app:1, imageID: "", ready: false, restartCount: 0, state: {waiting: {}}, lastState: {terminated: {exitCode: -1}}}
---
apiVersion: v1
kind: PodTemplate
template:
  metadata: {labels: {app: sample}}
  spec: {containers: [{name: app, image: app:1}]}
---
apiVersion: v1
kind: ReplicationController
spec: {replicas: 0, template: {metadata: {labels: {app: sample}}, spec: {containers: [{name: app, image: app:1}]}}}
status: {replicas: 2, readyReplicas: 1}
---
apiVersion: v1
kind: ConfigMap
immutable: false
data: {a: "", b: "line\n\ttab \\ \u2028"}
binaryData: {c: /wD+, d: ""}
---
apiVersion: v1
kind: Secret
type: example.com/sample
data: {a: +/8=, empty: ""}
---
apiVersion: v1
kind: ServiceAccount
automountServiceAccountToken: false
secrets: [{name: sample}]
imagePullSecrets: [{name: sample}]
---
apiVersion: v1
kind: Service
spec:
  type: LoadBalancer
  sessionAffinity: ClientIP
  selector: {app: sample}
  ports: [{name: a, port: 80, targetPort: web}, {name: b, port: 53, protocol: UDP, appProtocol: dns}]
status:
  loadBalancer: {ingress: [{hostname: sample.invalid, ports: [{port: 80, protocol: TCP}]}]}
---
apiVersion: v1
kind: Endpoints
subsets: [{addresses: [{ip: 192.0.2.7, nodeName: sample, targetRef: {kind: Pod, name: sample}}], ports: [{port: 80}]}]
---
apiVersion: v1
kind: Event
metadata: {name: older}
involvedObject: {kind: Pod, namespace: wire, name: sample}
reason: Pulled
count: 3
firstTimestamp: "2024-01-01T00:00:00Z"
source: {component: sample}
---
apiVersion: events.k8s.io/v1
kind: Event
regarding: {kind: Pod, namespace: wire, name: sample}
eventTime: "2024-01-01T00:00:00.000120Z"
series: {count: 2, lastObservedTime: "2024-01-01T00:00:01.000000Z"}
reportingController: example.com/sample
reportingInstance: one
action: Bind
reason: Bound
type: Normal
---
apiVersion: v1
kind: Node
spec: {unschedulable: true, podCIDRs: [192.0.2.0/24], taints: [{key: drain, effect: NoExecute, timeAdded: "2024-01-01T00:00:00Z"}]}
status:
  capacity: {cpu: 8, memory: 32Gi}
  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
  images: [{names: [app:1], sizeBytes: 9007199254740993}, {sizeBytes: 1}]
  nodeInfo: {architecture: arm64}
---
apiVersion: v1
kind: PersistentVolume
spec:
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: sample.example.com, volumeHandle: v1, volumeAttributes: {tier: ""}}
  claimRef: {namespace: wire, name: sample}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolumeClaim
spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}, dataSource: {kind: PersistentVolumeClaim, name: other}}
status: {phase: Bound, capacity: {storage: 10Gi}}
---
apiVersion: v1
kind: LimitRange
spec: {limits: [{type: Container, max: {cpu: 2}, maxLimitRequestRatio: {cpu: 4}}]}
---
apiVersion: v1
kind: ResourceQuota
spec: {hard: {pods: 0, requests.cpu: 1500m}, scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [sample]}]}}
status: {hard: {pods: 0}, used: {pods: 0}}
---
apiVersion: apps/v1
kind: Deployment
spec:
  replicas: 0
  strategy: {rollingUpdate: {maxSurge: 10%, maxUnavailable: 0}}
  selector: {matchLabels: {app: sample}}
  template: {metadata: {labels: {app: sample}}, spec: {containers: [{name: app, image: app:1}]}}
status: {collisionCount: 0, conditions: [{type: Available, status: "True"}]}
---
apiVersion: apps/v1
kind: ReplicaSet
spec:
  minReadySeconds: 5
  selector: {matchLabels: {app: sample}}
  template: {metadata: {labels: {app: sample}}, spec: {containers: [{name: app, image: app:1}]}}
status: {replicas: 0, observedGeneration: 1}
---
apiVersion: apps/v1
kind: DaemonSet
spec:
  selector: {matchLabels: {app: sample}}
  template: {metadata: {labels: {app: sample}}, spec: {containers: [{name: app, image: app:1}]}}
status: {desiredNumberScheduled: 3}
---
apiVersion: apps/v1
kind: StatefulSet
spec:
  ordinals: {start: 0}
  selector: {matchLabels: {app: sample}}
  template: {metadata: {labels: {app: sample}}, spec: {containers: [{name: app, image: app:1}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
status: {replicas: 1, currentRevision: sample-1}
---
apiVersion: apps/v1
kind: ControllerRevision
revision: 0
data: {spec: {ratio: 1.5, list: [null, "<a>", {}]}}
---
apiVersion: batch/v1
kind: Job
spec:
  backoffLimit: 0
  podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [1, 42]}}]}
  template: {spec: {restartPolicy: Never, containers: [{name: app, image: app:1}]}}
status: {active: 1, ready: 0, startTime: "2024-01-01T00:00:00Z", uncountedTerminatedPods: {}}
---
apiVersion: batch/v1
kind: CronJob
spec:
  schedule: "*/5 * * * *"
  timeZone: Etc/UTC
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: app:1}]}}}}
status: {lastScheduleTime: "2024-01-01T00:05:00Z"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: sample}
  maxReplicas: 9
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}}
  metrics: [{type: Pods, pods: {metric: {name: queue}, target: {type: AverageValue, averageValue: 1k}}}]
status: {desiredReplicas: 0, currentReplicas: 1}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
spec: {minAvailable: 50%, selector: {}}
status: {disruptedPods: {sample: "2024-01-01T00:00:00Z"}, expectedPods: 2}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
spec: {holderIdentity: "", leaseDurationSeconds: 15, leaseTransitions: 0, renewTime: "2024-01-01T00:00:00.999999Z"}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
addressType: IPv4
endpoints: [{addresses: [192.0.2.7], conditions: {ready: false}, hints: {forZones: [{name: a}]}}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: without-endpoints}
addressType: IPv6
endpoints: []
ports: []
---
apiVersion: networking.k8s.io/v1
kind: Ingress
spec:
  tls: [{hosts: [sample.invalid]}]
  rules: [{host: sample.invalid, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: sample, port: {number: 80}}}}]}}, {}]
status: {loadBalancer: {ingress: [{ip: 192.0.2.8}]}}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
spec: {controller: example.com/sample, parameters: {kind: Settings, name: sample}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
spec:
  podSelector: {}
  ingress: [{}, {ports: [{port: 80, endPort: 90}], from: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/28]}}]}]
---
apiVersion: networking.k8s.io/v1
kind: IPAddress
metadata: {name: 192.0.2.9}
spec: {parentRef: {group: example.com, resource: gateways, namespace: wire, name: sample}}
---
apiVersion: networking.k8s.io/v1
kind: ServiceCIDR
spec: {cidrs: [127.2.0.0/24]}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
handler: sample
overhead: {podFixed: {memory: 120Mi}}
scheduling: {tolerations: [{operator: Exists, effect: NoExecute, tolerationSeconds: 0}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
value: -2147483648
preemptionPolicy: Never
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
rules: [{apiGroups: [""], resources: [pods], resourceNames: [sample], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
roleRef: {kind: Role, name: sample}
subjects: [{kind: ServiceAccount, name: sample}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
rules: []
aggregationRule: {clusterRoleSelectors: [{matchLabels: {part-of: sample}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
roleRef: {kind: ClusterRole, name: sample}
subjects: [{kind: Group, name: samplers}]
---
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
spec:
  signerName: example.com/sample
  usages: [client auth]
  expirationSeconds: 600
  request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHUU1FUUNBUUF3RVRFUE1BMEdBMVVFQXd3R2MyRnRjR3hsTUNvd0JRWURLMlZ3QXlFQStSdGQ5OENhVUVsTQpEVGZ4NHVvc2RtN0xhSjlIeUFsd0QzNWE4aVp3bnVDZ0FEQUZCZ01yWlhBRFFRQzU2cUpjYzY0WXRjYWxIRVlLCm1JVXZaa1BjU01icnRMNDNFQytvdTZrOW1FMDdMcXdicjNTME9vcWplaEZKTHhZMVhJSHBOdlRKeXA3blcyY1MKKzFRSAotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
provisioner: sample.example.com
allowVolumeExpansion: false
parameters: {tier: fast}
allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
spec: {attachRequired: false, tokenRequests: [{audience: "", expirationSeconds: 600}]}
---
apiVersion: storage.k8s.io/v1
kind: CSINode
spec: {drivers: [{name: sample.example.com, nodeID: n1, allocatable: {count: 0}}]}
---
apiVersion: storage.k8s.io/v1
kind: CSIStorageCapacity
storageClassName: sample
capacity: 0
maximumVolumeSize: 1Ti
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
spec: {attacher: sample.example.com, nodeName: sample, source: {persistentVolumeName: sample}}
status: {attached: false, attachError: {message: busy}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
driverName: sample.example.com
parameters: {iops: "500"}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
spec:
  selectors: [{cel: {expression: device.driver == "sample.example.com"}}]
  config: [{opaque: {driver: sample.example.com, parameters: {mode: [1, 2]}}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: sample, count: 2}}]}}
status:
  allocation: {devices: {results: [{request: gpu, driver: sample.example.com, pool: a, device: gpu-0}]}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
spec: {metadata: {labels: {app: sample}}, spec: {devices: {}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
spec:
  driver: sample.example.com
  nodeName: sample
  pool: {name: a, generation: 0, resourceSliceCount: 1}
  devices: [{name: gpu-0, attributes: {index: {int: 0}, shared: {bool: false}}, capacity: {memory: {value: 80Gi}}}]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
spec: {type: Limited, limited: {nominalConcurrencyShares: 0, limitResponse: {type: Queue, queuing: {queues: 16, handSize: 4}}}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
spec:
  priorityLevelConfiguration: {name: sample}
  rules: [{subjects: [{kind: Group, group: {name: samplers}}], nonResourceRules: [{verbs: [get], nonResourceURLs: [/sample]}]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
webhooks:
  - name: sample.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: wire, name: absent}, caBundle: AAEC}
    rules: [{operations: [CREATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [things]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
webhooks:
  - name: sample.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig: {service: {namespace: wire, name: absent, path: /check}}
    matchConditions: [{name: never, expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
spec:
  matchConstraints:
    resourceRules: [{resourceNames: [a], operations: [UPDATE], apiGroups: [absent.example.com], apiVersions: [v1], resources: [things]}]
  validations: [{expression: "true", reason: Invalid}]
status: {observedGeneration: 1, typeChecking: {}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
spec: {policyName: sample, validationActions: [Audit], matchResources: {objectSelector: {matchLabels: {app: sample}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: samples.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Sample, plural: samples}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.local.example.com}
spec: {group: local.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
