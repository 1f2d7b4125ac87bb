{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $agents := dict "matchLabels" (include "npukit.labels" (list . "agent") | fromYaml) }}
{{- $labelled := dict "matchLabels" (dict "npukit/client" "true") }}
{{- $members := concat (list (dict "podSelector" $agents) (dict "podSelector" $labelled)) ($policy.clients | default list) }}
{{- if not .Values.agent.hostNetwork }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "npukit.metadata" (list . "agent") | nindent 2 }}
spec:
  podSelector: {{ toJson $agents }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.agent.ports.peers }}}]
      from: {{ toJson $members }}
    {{- /* An empty list would admit everyone. */}}
    {{- with $policy.scrapers }}
    - ports: [{port: {{ $.Values.agent.ports.http }}}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- if not .Values.directory.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "npukit.metadata" (list . "directory") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "npukit.labels" (list . "directory") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 6379}]
      from: {{ toJson $members }}
{{- end }}
{{- end }}
