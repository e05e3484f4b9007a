apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Lowering an OOM score needs CAP_SYS_RESOURCE.
oomScoreAdj: 0
# Its API is open, to a network that nothing else can reach.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
clusterDNS: ["@ADDRESS@"]
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# No image may be collected, since none can be pulled again. So the disk is left out of eviction too.
imageGCHighThresholdPercent: 100
evictionHard: { memory.available: 100Mi }
