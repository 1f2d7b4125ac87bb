# A directory, an agent on each NPU node, and what an engine's pod needs. See docs/operations.md.
apiVersion: v1
kind: Namespace
metadata:
  name: npukit
  labels:
    pod-security.kubernetes.io/enforce: privileged  # For hostIPC and hostPath.
---
apiVersion: v1
kind: Service
metadata: {name: directory, namespace: npukit}
spec:
  selector: {app: npukit-directory}
  ports:
    - {name: redis, port: 6379}
---
# It keeps nothing on disk. After a restart the agents list their keys again.
apiVersion: apps/v1
kind: Deployment
metadata: {name: directory, namespace: npukit}
spec:
  replicas: 1
  strategy: {type: Recreate}  # Two at once would split the cluster.
  selector:
    matchLabels: {app: npukit-directory}
  template:
    metadata:
      labels: {app: npukit-directory}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 1000, runAsNonRoot: true}
      containers:
        - name: valkey
          image: valkey/valkey:8
          command:
            - sh
            - -c
            - |
              digest=`printf %s "${PASSWORD:?}" | sha256sum | cut -d' ' -f1`
              exec valkey-server --save '' --appendonly no --protected-mode no \
                --user default reset on "#$digest" '~npk2:*' resetchannels \
                '+cluster|slots' +del +exec +hdel +hlen +hset +hvals +info +mget +multi +pttl +sadd +scan \
                +select +set +smembers +srem +time +unwatch +watch +xadd +xlen +xrange
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: npukit, key: directory-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 1
          resources:
            requests: {cpu: "1", memory: 2Gi}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent, namespace: npukit}
spec:
  selector:
    matchLabels: {app: npukit-agent}
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # A pool has one agent.
  template:
    metadata:
      labels: {app: npukit-agent}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "7480"}
    spec:
      nodeSelector: {accelerator: huawei-Ascend910}
      automountServiceAccountToken: false
      # The pool is System V memory and a file in /dev/shm. With the node's IPC and the node's
      # /dev/shm, the engines see it, and it outlives this pod.
      hostIPC: true
      # Values go between nodes without the cost of an overlay network.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      securityContext: {runAsUser: 0}  # The user that the engines run as.
      containers:
        - name: agent
          image: npukit:0.1.0  # An image of yours with npukit installed.
          command: [npukit, serve]
          args:
            - --size=64G
            - --cluster=redis://directory.npukit.svc.cluster.local:6379
            - --cluster-name=kv  # With a name, the directory can move and the values stay.
            - --listen=$(NODE_IP):7400
            - --http=$(NODE_IP):7480
            - --name=$(NODE_NAME)
            - --disk=/var/cache/npukit
            - --disk-size=512G
          env:
            - {name: NPUKIT_POOL, value: kv}
            - name: NPUKIT_SECRET
              valueFrom:
                secretKeyRef: {name: npukit, key: secret}
            - name: NPUKIT_CLUSTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: npukit, key: directory-password}
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: peers, containerPort: 7400}
            - {name: http, containerPort: 7480}
          startupProbe:  # A large pool and a full disk folder take a while to open.
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          resources:  # The pool counts against the container that creates it.
            requests: {cpu: "2", memory: 68Gi}
            limits: {memory: 68Gi}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
            - {name: disk, mountPath: /var/cache/npukit}
      volumes:
        - name: shm
          hostPath: {path: /dev/shm, type: Directory}
        - name: disk
          hostPath: {path: /var/cache/npukit, type: DirectoryOrCreate}
---
# An engine's pod needs these settings, and no others. This one waits for its node's agent, and
# lists the cluster.
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: npukit}
spec:
  nodeSelector: {accelerator: huawei-Ascend910}
  restartPolicy: OnFailure
  hostIPC: true
  securityContext: {runAsUser: 0}
  containers:
    - name: engine
      image: npukit:0.1.0
      command: [npukit, store, hosts]
      env:
        - {name: NPUKIT_POOL, value: kv}
      volumeMounts:
        - {name: shm, mountPath: /dev/shm}  # Not an emptyDir, which would hide the pool's file.
  volumes:
    - name: shm
      hostPath: {path: /dev/shm, type: Directory}
