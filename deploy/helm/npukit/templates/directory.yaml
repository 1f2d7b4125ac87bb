{{- if not .Values.directory.url }}
{{- $directory := .Values.directory }}
apiVersion: v1
kind: Service
metadata:
  {{- include "npukit.metadata" (list . "directory") | nindent 2 }}
spec:
  selector:
    {{- include "npukit.labels" (list . "directory") | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
---
# It keeps nothing on disk. After a restart the agents publish their keys again.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "npukit.metadata" (list . "directory") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # Two at once would split the cluster.
  selector:
    matchLabels:
      {{- include "npukit.labels" (list . "directory") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "npukit.labels" (list . "directory") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {{ toJson $directory.nodeSelector }}
      tolerations: {{ toJson $directory.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: {{ quote $directory.image }}
          command:
            - sh
            - -c
            # The server refuses writes well before the kernel would kill it.
            - |
              : "${PASSWORD:?}"
              digest=`printf %s "$PASSWORD" | sha256sum | cut -d' ' -f1`
              exec valkey-server --save '' --appendonly no --protected-mode no \
                --maxmemory {{ div (mul (include "npukit.mebibytes" $directory.memory) 3) 4 }}mb --maxmemory-policy noeviction \
                --user default reset on "#$digest" '~npk2:*' resetchannels \
                '+cluster|slots' +del +exec +hdel +hlen +hset +hvals +info +mget +multi +pttl +sadd \
                +scan +select +set +smembers +srem +time +unwatch +watch +xadd +xlen +xrange
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "npukit.secretName" . | quote }}, key: directory-password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 1
          resources:
            requests: {cpu: {{ quote $directory.cpu }}, memory: {{ $directory.memory }}}
            limits: {memory: {{ $directory.memory }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
