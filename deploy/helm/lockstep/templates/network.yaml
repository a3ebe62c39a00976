{{- if .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "lockstep.cluster" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "lockstep.cluster" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: grpc}, {port: https}]
    - from:
        - podSelector:
            matchLabels: {{- include "lockstep.cluster" . | nindent 14 }}
{{- end }}
