{{- $agent := .Values.agent }}
{{- $size := include "npukit.mebibytes" $agent.size }}
{{- $memory := dict "memory" (printf "%dMi" (add $size (include "npukit.mebibytes" $agent.memoryOverhead))) }}
{{- $url := .Values.directory.url | default (printf "redis://%s-directory.%s.svc:6379" (include "npukit.name" .) .Release.Namespace) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "npukit.metadata" (list . "agent") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "npukit.labels" (list . "agent") | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # A pool has one agent.
  template:
    metadata:
      labels:
        {{- include "npukit.labels" (list . "agent") | nindent 8 }}
    spec:
      {{- include "npukit.poolPod" . | nindent 6 }}
      {{- if $agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      terminationGracePeriodSeconds: {{ add $agent.drainSeconds 30 }}
      {{- if and $agent.disk.size .Values.runAsUser }}
      initContainers:
        - name: own-disk  # The kubelet makes the folder for root.
          image: {{ include "npukit.image" . }}
          command: [chown, "{{ int64 .Values.runAsUser }}", /var/cache/npukit]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: disk, mountPath: /var/cache/npukit}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "npukit.image" . }}
          command:
            - sh
            - -c
            # An IPv6 address needs brackets, and a host's name has at most 63 bytes.
            - |
              case $POD_IP in *:*) POD_IP="[$POD_IP]" ;; esac
              exec npukit serve --name="`printf %.63s "$NODE_NAME"`" \
                --listen="$POD_IP:{{ $agent.ports.peers }}" --http="$POD_IP:{{ $agent.ports.http }}" "$@"
            - sh
          args:
            - --size={{ $size }}M
            - {{ print "--cluster=" $url | quote }}
            - {{ print "--cluster-name=" (include "npukit.clusterName" .) | quote }}
            {{- with $agent.disk.size }}
            - --disk=/var/cache/npukit
            - --disk-size={{ include "npukit.mebibytes" . }}M
            {{- end }}
            {{- with $agent.warmUp }}
            - --warm-up={{ include "npukit.mebibytes" . }}M
            {{- end }}
            {{- if .Values.tlsSecret }}
            - --tls-ca=/etc/npukit/tls/ca.crt
            - --tls-cert=/etc/npukit/tls/tls.crt
            - --tls-key=/etc/npukit/tls/tls.key
            {{- end }}
            {{- if .Values.directory.tlsSecret }}
            - --cluster-tls-ca=/etc/npukit/directory-tls/ca.crt
            {{- end }}
            {{- if .Values.directory.tlsClientCertificate }}
            - --cluster-tls-cert=/etc/npukit/directory-tls/tls.crt
            - --cluster-tls-key=/etc/npukit/directory-tls/tls.key
            {{- end }}
            {{- range $agent.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NPUKIT_POOL, value: {{ quote .Values.pool }}}
            - name: NPUKIT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ include "npukit.secretName" . | quote }}, key: secret}
            {{- if not .Values.directory.url }}
            - name: NPUKIT_CLUSTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "npukit.secretName" . | quote }}, key: directory-password}
            {{- else if .Values.directory.passwordSecret }}
            - name: NPUKIT_CLUSTER_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.directory.passwordSecret }}, key: password}
            {{- end }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: peers, containerPort: {{ $agent.ports.peers }}}
            - {name: http, containerPort: {{ $agent.ports.http }}}
          startupProbe:  # A large pool and a full disk folder take a while to open.
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:  # It holds while the directory is down, which a restart would not cure.
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # A lost shard or a full directory hits all agents at once, and they still serve. If they
          # were unready, an upgrade would replace them all together, and then never finish.
          readinessProbe:
            httpGet: {path: "/readyz?exclude=shard&exclude=directory_full", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if $agent.drainSeconds }}
          lifecycle:
            preStop:
              exec:
                command: [npukit, store, drain, --timeout={{ int64 $agent.drainSeconds }}s]
          {{- end }}
          # The pool counts against the container that creates it.
          resources: {{ mergeOverwrite (dict "requests" (deepCopy $memory) "limits" $memory) ($agent.resources | default dict) | toJson }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # Without SYS_NICE, seccomp refuses the call that places memory on NUMA nodes.
            capabilities: {drop: [ALL], add: [SYS_NICE]}
          volumeMounts:
            {{- include "npukit.poolMounts" . | nindent 12 }}
            {{- if $agent.disk.size }}
            - {name: disk, mountPath: /var/cache/npukit}
            {{- end }}
      volumes:
        {{- include "npukit.poolVolumes" . | nindent 8 }}
        {{- if $agent.disk.size }}
        - name: disk
          hostPath: {path: {{ quote $agent.disk.path }}, type: DirectoryOrCreate}
        {{- end }}
