apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {webhook: {enabled: false}, x509: {clientCAFile: /keys/certificate}}
authorization: {mode: AlwaysAllow}
tlsCertFile: /keys/certificate
tlsPrivateKeyFile: /keys/key
cgroupDriver: cgroupfs
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
resolvConf: ""
nodeStatusUpdateFrequency: 5s
