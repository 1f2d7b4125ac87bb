{{/* The start of each object's name. It leaves room for "-directory" within 63 characters. */}}
{{- define "npukit.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (hasPrefix "npukit" $name) }}{{ $name = print "npukit-" $name }}{{ end -}}
{{- if gt (len $name) 53 }}{{ $name = print (trunc 45 $name) (sha256sum $name | trunc 8) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* npukit takes at most 63 bytes. */}}
{{- define "npukit.clusterName" -}}
{{- $name := .Values.clusterName | default (print .Release.Namespace "/" .Release.Name) -}}
{{- gt (len $name) 63 | ternary (sha256sum $name | trunc 63) $name -}}
{{- end }}

{{/* Takes the root and a component. There is no version, so that an upgrade spares the directory. */}}
{{- define "npukit.labels" -}}
app.kubernetes.io/name: npukit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes the root and a component. */}}
{{- define "npukit.metadata" -}}
name: {{ include "npukit.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "npukit.labels" . | nindent 2 }}
{{- end }}

{{- define "npukit.image" -}}
{{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "npukit.secretName" -}}
{{ .Values.existingSecret | default (print (include "npukit.name" .) "-secret") }}
{{- end }}

{{- define "npukit.mebibytes" -}}
{{ mul (regexFind "^[0-9]+" . | atoi) (get (dict "Mi" 1 "Gi" 1024 "Ti" 1048576) (trunc -2 .)) }}
{{- end }}

{{/* A pod's settings for using its node's pool, which is System V memory and a file in /dev/shm. */}}
{{- define "npukit.poolPod" -}}
hostIPC: true
automountServiceAccountToken: false
enableServiceLinks: false
nodeSelector: {{ .Values.agent.nodeSelector | default (dict "npukit/agent" "true") | toJson }}
tolerations: {{ toJson .Values.agent.tolerations }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext:
  runAsUser: {{ int64 .Values.runAsUser }}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "npukit.poolVolumes" -}}
- name: shm
  hostPath: {path: /dev/shm, type: Directory}
{{- with .Values.tlsSecret }}
- name: tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- with .Values.directory.tlsSecret }}
- name: directory-tls
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- end }}

{{/* The agent tells its clients the paths of the TLS files, so all must have the same. */}}
{{- define "npukit.poolMounts" -}}
- {name: shm, mountPath: /dev/shm}
{{- if .Values.tlsSecret }}
- {name: tls, mountPath: /etc/npukit/tls, readOnly: true}
{{- end }}
{{- if .Values.directory.tlsSecret }}
- {name: directory-tls, mountPath: /etc/npukit/directory-tls, readOnly: true}
{{- end }}
{{- end }}
