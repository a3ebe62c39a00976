{{- $it := dict "root" . "name" "coordinator" "role" "coordinator" "own" .Values.coordinator "flags" (list "--state=/state") -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- include "lockstep.selector" $it | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ .Release.Name }}-coordinator
  selector:
    matchLabels: {{- include "lockstep.selector" $it | nindent 6 }}
  template: {{- include "lockstep.pod" $it | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.coordinator.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.coordinator.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-coordinator
  labels: {{- include "lockstep.selector" $it | nindent 4 }}
spec:
  type: {{ .Values.coordinator.serviceType }}
  selector: {{- include "lockstep.selector" $it | nindent 4 }}
  ports:
    - {name: grpc, port: 7117, targetPort: grpc}
    - {name: https, port: 7118, targetPort: https}
