{{- if not .Values.existingSecret }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "npukit.secretName" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "npukit.metadata" (list . "secret") | nindent 2 }}
data:
  {{- range list "secret" "directory-password" }}
  {{ . }}: {{ dig "data" . "" $stored | default (randAlphaNum 64 | b64enc) | quote }}
  {{- end }}
{{- end }}
