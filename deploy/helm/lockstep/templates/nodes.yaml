{{- range $pool, $own := .Values.workers }}
{{- $flags := list (printf "--label=pool=%s" $pool) }}
{{ include "lockstep.deployment" (dict "root" $ "name" (printf "workers-%s" $pool) "role" "worker" "own" $own "flags" $flags) }}
---
{{- end }}
{{ include "lockstep.deployment" (dict "root" . "name" "servers" "role" "server" "own" .Values.servers "flags" list) }}
