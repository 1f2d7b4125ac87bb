{{- /* What values.schema.json cannot refuse with a clear message. */}}
{{- $directory := .Values.directory }}
{{- $hasLogin := and (contains "@" $directory.url) (not (regexMatch "^[^@:]+://[^@:]*:@[^@]*$" $directory.url)) }}
{{- if or $hasLogin (contains "password=" $directory.url) }}
{{- fail "directory.url has a password, which every user of a node could read. Put it in a Secret, and name that in directory.passwordSecret. A user alone is written USER:@HOST" }}
{{- end }}
{{- $reasons := dict "--https" "it needs a client certificate, which the kubelet's probes cannot show" "--http" "set agent.ports.http" "--listen" "set agent.ports.peers" "--pool" "set pool" "--cluster" "set directory.url" }}
{{- range .Values.agent.extraArgs }}
{{- $flag := regexFind "^[^=]*" (toString .) }}
{{- with get $reasons $flag }}
{{- fail (printf "agent.extraArgs cannot have %s: %s" $flag .) }}
{{- end }}
{{- end }}
{{- if and $directory.passwordSecret (not $directory.url) }}
{{- fail "directory.passwordSecret needs directory.url. For the chart's own directory, use existingSecret" }}
{{- end }}
{{- if and $directory.tlsSecret (not (regexMatch "^(rediss|valkeys)" $directory.url)) }}
{{- fail "directory.tlsSecret needs a directory.url that begins with rediss" }}
{{- end }}
{{- if and $directory.tlsClientCertificate (not $directory.tlsSecret) }}
{{- fail "directory.tlsClientCertificate needs directory.tlsSecret" }}
{{- end }}
{{- if eq (int .Values.agent.ports.peers) (int .Values.agent.ports.http) }}
{{- fail "agent.ports.peers and agent.ports.http must differ" }}
{{- end }}
{{- $hasAddresses := contains "\"ipBlock\":" (toJson .Values.networkPolicy.clients) }}
{{- if and .Values.agent.hostNetwork .Values.networkPolicy.enabled (not $directory.url) (not $hasAddresses) }}
{{- fail "with agent.hostNetwork the agents have their nodes' addresses, so the network policy would keep them from the directory. Add an ipBlock for the nodes to networkPolicy.clients" }}
{{- end }}
