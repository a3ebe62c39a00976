{{- if .Values.monitoring.enabled }}
{{- $labels := merge (include "lockstep.cluster" . | fromYaml) .Values.monitoring.labels }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "lockstep.cluster" . | nindent 6 }}
  podMetricsEndpoints:
    - port: https
      scheme: https
      authorization:
        credentials: {name: {{ quote .Values.credentialsSecret }}, key: prometheus.token}
      tlsConfig:
        serverName: lockstep
        ca:
          secret: {name: {{ quote .Values.credentialsSecret }}, key: authority.pem}
      # The labels that /discovery gives, which the alerts and dashboards use.
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: node}
        - {sourceLabels: [__meta_kubernetes_pod_label_lockstep_role], targetLabel: node_role}
        - {replacement: lockstep, targetLabel: job}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson $labels }}
spec: {{ .Files.Get "alerts.yml" | fromYaml | toJson }}
{{- end }}
