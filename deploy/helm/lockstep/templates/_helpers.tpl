{{- define "lockstep.cluster" -}}
app.kubernetes.io/name: lockstep
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The labels of one workload. Takes root and name. */}}
{{- define "lockstep.selector" -}}
{{ include "lockstep.cluster" .root }}
app.kubernetes.io/component: {{ .name | quote }}
{{- end }}

{{/* Takes root, and a workload's values as `own`. */}}
{{- define "lockstep.image" -}}
{{- $image := .root.Values.image -}}
{{- $tag := regexFind ":[^:/]+$" $image -}}
{{- if .own.image -}}
{{ .own.image }}
{{- else if not .own.imageVariant -}}
{{ $image }}
{{- else if has $tag (list "" ":latest") -}}
{{ trimSuffix $tag $image }}:{{ .own.imageVariant }}
{{- else -}}
{{ $image }}-{{ .own.imageVariant }}
{{- end -}}
{{- end }}

{{/* A workload's resources as JSON. Takes its values. */}}
{{- define "lockstep.resources" -}}
{{- $resources := deepCopy (.resources | default dict) -}}
{{- if .gpus -}}
{{- if not (regexMatch "^[1-9][0-9]*$" (toString .gpus)) -}}
{{- fail (printf "a pool's gpus must be a whole number, but is %v" .gpus) -}}
{{- end -}}
{{- $each := .perGpu | default dict -}}
{{- $limits := dict "nvidia.com/gpu" (int .gpus) -}}
{{- with $each.cpus }}{{ $_ := set $limits "cpu" (toString (mulf . (get $limits "nvidia.com/gpu"))) }}{{ end -}}
{{- with $each.memoryGi }}{{ $_ := set $limits "memory" (printf "%vGi" (mulf . (get $limits "nvidia.com/gpu"))) }}{{ end -}}
{{- $resources = mergeOverwrite (dict "limits" $limits) $resources -}}
{{- end -}}
{{ toJson $resources }}
{{- end }}

{{/* A pod template. Takes root, name, role, its values as `own`, and flags. */}}
{{- define "lockstep.pod" -}}
{{- $values := .root.Values -}}
{{- $data := and (eq .role "worker") $values.dataClaim -}}
{{- $artifacts := and (eq .role "coordinator") $values.s3.artifacts -}}
{{- $roots := ternary $values.s3.dataRoots list (eq .role "worker") -}}
{{- $signs := or $artifacts $roots -}}
metadata:
  labels:
    {{- include "lockstep.selector" . | nindent 4 }}
    lockstep/role: {{ .role }}
spec:
  automountServiceAccountToken: false
  {{- if and $signs $values.s3.serviceAccount }}
  serviceAccountName: {{ quote $values.s3.serviceAccount }}
  {{- end }}
  # They would be variables named LOCKSTEP_.
  enableServiceLinks: false
  # A node takes up to 30 seconds to hand its jobs over.
  terminationGracePeriodSeconds: 45
  imagePullSecrets: {{ toJson $values.imagePullSecrets }}
  nodeSelector: {{ toJson (.own.nodeSelector | default dict) }}
  tolerations: {{ toJson (.own.tolerations | default list) }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    fsGroup: 10001
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: lockstep
      image: {{ include "lockstep.image" . | quote }}
      args:
        - {{ .role }}
        - --listen=0.0.0.0:7117
        - --http=0.0.0.0:7118
        - --advertise=$(POD_IP)
        - --credentials=/credentials/cluster.json
        {{- if ne .role "coordinator" }}
        - --coordinator={{ .root.Release.Name }}-coordinator:7117
        - --machine=$(NODE_NAME)
        {{- end }}
        {{- if $data }}
        - --data-root=/data
        {{- end }}
        {{- if $artifacts }}
        - {{ printf "--artifacts=%s" $artifacts | quote }}
        {{- end }}
        {{- range $roots }}
        - {{ printf "--data-root=%s" . | quote }}
        {{- end }}
        {{- range concat .flags (.own.flags | default list) }}
        - {{ quote . }}
        {{- end }}
      env:
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: HOME, value: /tmp}
        {{- range $name, $value := $values.s3.env }}
        - {name: {{ quote $name }}, value: {{ quote $value }}}
        {{- end }}
      {{- if and $signs $values.s3.secret }}
      envFrom: [{secretRef: {name: {{ quote $values.s3.secret }}}}]
      {{- end }}
      ports:
        - {name: grpc, containerPort: 7117}
        - {name: https, containerPort: 7118}
      # A worker first checks its GPUs.
      startupProbe:
        httpGet: {path: /healthz, port: https, scheme: HTTPS}
        periodSeconds: 2
        failureThreshold: 150
      readinessProbe:
        httpGet: {path: /healthz, port: https, scheme: HTTPS}
        timeoutSeconds: 5
      livenessProbe:
        httpGet: {path: /healthz, port: https, scheme: HTTPS}
        timeoutSeconds: 10
        failureThreshold: 6
      resources: {{ include "lockstep.resources" .own }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: credentials, mountPath: /credentials, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        - {name: shm, mountPath: /dev/shm}
        {{- if eq .role "coordinator" }}
        - {name: state, mountPath: /state}
        {{- end }}
        {{- if $data }}
        - {name: data, mountPath: /data, readOnly: true}
        {{- end }}
  volumes:
    - name: credentials
      secret:
        secretName: {{ required "credentialsSecret is needed" $values.credentialsSecret | quote }}
        items: [{key: cluster.json, path: cluster.json}]
        # 0440
        defaultMode: 288
    - {name: tmp, emptyDir: {}}
    # For NCCL and for the workers' sums. A container's own has only 64 MiB; this one counts as its memory.
    - {name: shm, emptyDir: {medium: Memory}}
    {{- if $data }}
    - {name: data, persistentVolumeClaim: {claimName: {{ quote $data }}, readOnly: true}}
    {{- end }}
{{- end }}

{{/* Workers or servers. Takes the same. */}}
{{- define "lockstep.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .root.Release.Name }}-{{ .name }}
  labels: {{- include "lockstep.selector" . | nindent 4 }}
spec:
  replicas: {{ .own.replicas | default 0 }}
  # One at a time, and without a spare GPU for the new pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {{- include "lockstep.selector" . | nindent 6 }}
  template: {{- include "lockstep.pod" . | nindent 4 }}
{{- end }}
