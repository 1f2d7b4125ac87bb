{{- $engine := .Values.engine }}
{{- if $engine.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "npukit.metadata" (list . "engine") | nindent 2 }}
spec:
  replicas: {{ int $engine.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}  # There may be no spare accelerator.
  selector:
    matchLabels:
      {{- include "npukit.labels" (list . "engine") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "npukit.labels" (list . "engine") | nindent 8 }}
        npukit/client: "true"  # The network policy admits it by this.
    spec:
      {{- include "npukit.poolPod" . | nindent 6 }}
      initContainers:
        - name: wait-for-pool  # Whoever creates the pool is charged for its memory.
          image: {{ include "npukit.image" . }}
          command: [sh, -c, "until npukit store stats; do sleep 1; done"]
          env:
            - {name: NPUKIT_POOL, value: {{ quote .Values.pool }}}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            {{- include "npukit.poolMounts" . | nindent 12 }}
      containers:
        - name: vllm
          image: {{ required "engine.image must name an image that has vLLM and npukit" $engine.image | quote }}
          command: [vllm, serve]
          args:
            - {{ quote $engine.model }}
            - --port=8000
            - --kv-transfer-config
            - '{"kv_connector": "NpukitConnector", "kv_connector_module_path": "npukit.connectors.vllm", "kv_role": "kv_both"}'
            {{- range $engine.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NPUKIT_POOL, value: {{ quote .Values.pool }}}
            {{- range $engine.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: http}
          resources: {{ toJson $engine.resources }}
          securityContext: {allowPrivilegeEscalation: false}
          volumeMounts:
            {{- include "npukit.poolMounts" . | nindent 12 }}
      volumes:
        {{- include "npukit.poolVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "npukit.metadata" (list . "engine") | nindent 2 }}
spec:
  selector:
    {{- include "npukit.labels" (list . "engine") | nindent 4 }}
  ports:
    - {name: http, port: 8000}
{{- end }}
