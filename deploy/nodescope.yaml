# Made from deploy/chart by `cargo xtask manifest`. Change `image:` to where you pushed yours.
apiVersion: v1
kind: Namespace
metadata:
  name: nodescope
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# GKE admits a pod of a critical class only where a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: nodescope-priority
  namespace: nodescope
  labels:
    app.kubernetes.io/name: nodescope
    app.kubernetes.io/instance: nodescope
    app.kubernetes.io/version: "0.1.0"
spec:
  hard:
    pods: 100k
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical"]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodescope
  namespace: nodescope
  labels:
    app.kubernetes.io/name: nodescope
    app.kubernetes.io/instance: nodescope
    app.kubernetes.io/version: "0.1.0"
automountServiceAccountToken: true
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodescope
  namespace: nodescope
  labels:
    app.kubernetes.io/name: nodescope
    app.kubernetes.io/instance: nodescope
    app.kubernetes.io/version: "0.1.0"
data:
  nodescope.yaml: |
    kube_api: true
    kube_config_maps: true
    kube_events: true
    listen: :9464
    parser_probes: true
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodescope
  labels:
    app.kubernetes.io/name: nodescope
    app.kubernetes.io/instance: nodescope
    app.kubernetes.io/version: "0.1.0"
rules:
  # The agent asks only for its own node's pods, but RBAC cannot hold it to that.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodescope
  labels:
    app.kubernetes.io/name: nodescope
    app.kubernetes.io/instance: nodescope
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodescope
subjects:
  - kind: ServiceAccount
    name: nodescope
    namespace: nodescope
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodescope
  namespace: nodescope
  labels:
    app.kubernetes.io/name: nodescope
    app.kubernetes.io/instance: nodescope
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodescope
      app.kubernetes.io/instance: nodescope
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: nodescope
        app.kubernetes.io/instance: nodescope
        app.kubernetes.io/version: "0.1.0"
      annotations:
        checksum/settings: 12bb09d02e78021f45912f76229ecec17e4746121241ce3168644bce725b85cf
    spec:
      serviceAccountName: nodescope
      # Process ids are reported as the agent sees them.
      hostPID: true
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      priorityClassName: system-node-critical
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: kubernetes.io/arch
                operator: In
                values:
                - amd64
                - arm64
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: nodescope
          image: "localhost/nodescope:0.1.0"
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            # A variable, so that `doctor` and `top` in this container read the file too.
            - name: NODESCOPE_CONFIG
              value: /etc/nodescope/nodescope.yaml
            - name: NODESCOPE_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            httpGet: {path: /readyz, port: metrics, scheme: HTTP}
            periodSeconds: 5
            timeoutSeconds: 4
          # Patient, because the agent is slow just when the node is in trouble and it is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: HTTP}
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 6
          resources:
            limits:
              memory: 192Mi
            requests:
              cpu: 20m
              memory: 64Mi
          securityContext:
            privileged: false
            readOnlyRootFilesystem: true
            runAsUser: 0
            allowPrivilegeEscalation: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYS_CHROOT, LEASE]
            seccompProfile:
              type: RuntimeDefault
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: settings, mountPath: /etc/nodescope, readOnly: true}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            - {name: pod-logs, mountPath: /var/log/pods, readOnly: true}
            - {name: container-logs, mountPath: /var/log/containers, readOnly: true}
            - {name: state, mountPath: /var/lib/nodescope}
      volumes:
        - name: settings
          configMap: {name: nodescope}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pod-logs
          hostPath: {path: /var/log/pods, type: DirectoryOrCreate}
        - name: container-logs
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
        - name: state
          hostPath: {path: /var/lib/nodescope, type: DirectoryOrCreate}
