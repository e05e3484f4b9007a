# For each kind: what a controller wants at different times, and what other managers may add.
Deployment:
  intents:
    - metadata: &metadata { name: child, labels: { app: a, tier: web }, annotations: { note: ours } }
      spec:
        paused: true
        replicas: 0
        strategy: {}
        selector: &selector { matchLabels: { app: a } }
        template:
          metadata: { labels: { app: a } }
          spec:
            hostNetwork: false
            nodeSelector: { disk: ssd }
            tolerations: []
            initContainers: []
            volumes: [{ name: scratch, emptyDir: {} }]
            containers:
              - name: web
                image: web
                args: [serve, quietly]
                env:
                  - { name: FIRST, value: "1000m" }
                  - { name: EMPTY, value: "" }
                  - { name: POD, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
                ports: [{ containerPort: 53 }, { containerPort: 53, protocol: UDP }]
                resources: { requests: { cpu: 1000m, memory: 1024Mi } }
              - { name: helper, image: helper, resources: {} }
      status: {}
    - metadata: *metadata
      spec:
        paused: true
        replicas: 0
        selector: *selector
        template:
          metadata: { labels: { app: a } }
          spec:
            containers:
              - { name: helper, image: helper }
              - { name: web, image: web, args: [serve], env: [{ name: FIRST, value: "1" }] }
  additions:
    - [/spec/template/spec/containers/0, { name: sidecar, image: theirs }]
    - [/spec/template/spec/containers/0/env/0, { name: THEIRS, value: x }]
    - [/spec/template/spec/containers/0/args/-, extra]
    - [/spec/template/spec/containers/1/resources/limits, { cpu: "9" }]
    - [/spec/template/spec/initContainers, [{ name: init, image: theirs }]]
    - [/spec/template/spec/tolerations, [{ operator: Exists }]]
    - [/spec/template/spec/nodeSelector/zone, a]
    - [/spec/template/spec/hostNetwork, true]
    - [/metadata/labels/theirs, x]
CronJob:
  intents:
    - metadata: *metadata
      spec:
        schedule: 0 0 31 2 *
        suspend: true
        jobTemplate:
          spec:
            template:
              spec:
                restartPolicy: Never
                tolerations: [{ key: a, operator: Exists }, { key: b, operator: Exists }]
                containers: [{ name: work, image: work, command: [run, once], env: [] }]
  additions:
    - [/spec/jobTemplate/spec/template/spec/tolerations/0/effect, NoSchedule]
    - [/spec/jobTemplate/spec/template/spec/tolerations/-, { key: c, operator: Exists }]
    - [/spec/jobTemplate/spec/template/spec/containers/0, { name: sidecar, image: theirs }]
    - [/spec/jobTemplate/spec/template/spec/containers/0/env, [{ name: THEIRS, value: x }]]
Service:
  intents:
    - metadata: *metadata
      spec:
        clusterIP: None
        selector: { app: a }
        ports: [{ name: tcp, port: 53 }, { name: udp, port: 53, protocol: UDP }, { name: web, port: 80, targetPort: web }]
    - metadata: *metadata
      spec: { clusterIP: None, selector: { app: b, tier: web }, ports: [{ name: web, port: 80 }] }
  additions:
    - [/spec/selector/extra, x]
    - [/spec/ports/0, { name: theirs, port: 9090 }]
    - [/spec/ports/0/appProtocol, http]
    - [/metadata/annotations/theirs, x]
NetworkPolicy:
  intents:
    - metadata: *metadata
      spec: { podSelector: {}, ingress: [], policyTypes: [Ingress, Egress] }
    - metadata: *metadata
      spec:
        podSelector: *selector
        ingress: [{ from: [{ podSelector: {} }], ports: [{ port: 80 }, { port: 443 }] }]
  additions:
    - [/spec/podSelector/matchLabels, { other: pod }]
    - [/spec/podSelector/matchExpressions, [{ key: a, operator: Exists }]]
    - [/spec/ingress, [{}]]
    - [/spec/ingress/0/from/0/namespaceSelector, {}]
    - [/spec/ingress/0/ports/0/endPort, 9000]
Secret:
  intents:
    - { metadata: *metadata, data: { user: b3Vy, password: "1000" } }
    - { metadata: *metadata, data: { user: b3Vy, password: "1e03" } }
    - { metadata: *metadata, data: { user: b3Vy } }
  additions:
    - [/data/theirs, eHh4]
    - [/data/password, eHh4]
Role:
  intents:
    - metadata: *metadata
      rules:
        - { apiGroups: [""], resources: [pods, services], verbs: [get, list] }
        - { apiGroups: [apps], resources: [deployments], verbs: [get] }
    - { metadata: *metadata, rules: [] }
  additions:
    - [/rules/0/resourceNames, [one]]
    - [/rules/0/verbs/-, delete]
    - [/rules, [{ apiGroups: [""], resources: [secrets], verbs: [get] }]]
ResourceQuota:
  intents:
    - { metadata: *metadata, spec: { hard: { cpu: 1000m, memory: 1024Mi, pods: "10" } } }
    - { metadata: *metadata, spec: { hard: { cpu: "0.5", pods: "1e1" } } }
  additions:
    - [/spec/hard/secrets, "5"]
    - [/spec/hard/cpu, "2"]
