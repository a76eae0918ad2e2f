{{- $name := include "hpa-guard.fullname" . }}
{{- $mountsCertificate := ne .Values.tls.mode "managed" }}
{{- $port := include "hpa-guard.podPort" . | int }}
{{- if and .Values.hostNetwork (eq $port 10250) }}
{{- fail (print "with hostNetwork, port 10250 is the kubelet's; "
  "set port and statusPort to ports that are free on the nodes") }}
{{- end }}
{{- if eq $port (int .Values.statusPort) }}
{{- fail "port and statusPort must differ" }}
{{- end }}
{{- $kinds := list }}
{{- range .Values.extraKinds }}
{{- $path := default ".spec.replicas" .replicasPath }}
{{- $kinds = append $kinds (printf "%s.%s:%s:%s" .resource .group .kind $path) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hpa-guard.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "hpa-guard.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      {{- $marks := dict "root" . "labels" .Values.podLabels "annotations" .Values.podAnnotations }}
      {{- include "hpa-guard.marks" $marks | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named hpa-guard would set HPA_GUARD_PORT to a URL.
      enableServiceLinks: false
      # The delay, then up to 5 s to drain and 10 s to flush.
      terminationGracePeriodSeconds: {{ add 25 (trimSuffix "s" .Values.shutdownDelay | atoi) }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- range $field := list
        "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "hpa-guard.selectorLabels" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: hpa-guard
          {{- with .Values.image }}
          {{- if .digest }}
          image: "{{ .repository }}@{{ .digest }}"
          {{- else }}
          image: "{{ .repository }}:{{ default $.Chart.AppVersion .tag }}"
          {{- end }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - --namespace={{ .Release.Namespace }}
            - --port={{ $port }}
            - --status-port={{ .Values.statusPort }}
            - --mode={{ default "off" .Values.mode }}
            - --scale-writes={{ .Values.scaleWrites }}
            - --release-ownership={{ .Values.releaseOwnership }}
            - {{ join "," .Values.autoscalerUsers | print "--autoscaler-users=" | quote }}
            - {{ join "," .Values.keepManagers | print "--keep-managers=" | quote }}
            {{- range $flag, $list := dict
              "trusted-users" .Values.trustedUsers
              "trusted-groups" .Values.trustedGroups
              "namespaces" .Values.namespaces
              "extra-kinds" $kinds }}
            {{- with $list }}
            - {{ join "," . | printf "--%s=%s" $flag | quote }}
            {{- end }}
            {{- end }}
            {{- if include "hpa-guard.followsUp" . }}
            - --follow-up-as=system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}
            {{- range (.Values.followUp).owners }}
            {{- $field := printf "%s.%s:%s:%s" .resource .group .kind .replicasPath }}
            - {{ printf "--owners=%s:%s" $field (default "{name}" .workloadName) | quote }}
            {{- end }}
            {{- end }}
            {{- range $flag, $isOn := dict
              "watch-scaled-objects" (.Values.watch).scaledObjects
              "watch-namespaces" (.Values.watch).namespaces
              "namespace-label" (.Values.metrics).namespaceLabel }}
            {{- if $isOn }}
            - --{{ $flag }}
            {{- end }}
            {{- end }}
            {{- with .Values.contact }}
            - {{ replace "$" "$$" . | print "--contact=" | quote }}
            {{- end }}
            - --stale-after={{ .Values.index.staleAfter }}
            - --expire-after={{ .Values.index.expireAfter }}
            - --events={{ .Values.audit.events }}
            - --replica-audits={{ .Values.audit.replicaAudits }}
            - --retention={{ .Values.audit.retention }}
            {{- if .Values.audit.replicaAudits }}
            - --uptime-config-map={{ $name }}-uptime
            {{- end }}
            - --shutdown-delay={{ .Values.shutdownDelay }}
            - --log-level={{ .Values.logLevel }}
            - --webhook-configuration={{ $name }}
            {{- if $mountsCertificate }}
            - --tls-cert-file=/tls/tls.crt
            - --tls-key-file=/tls/tls.key
            - --path-secret={{ include "hpa-guard.ownSecret" . }}
            {{- else }}
            - --ca-secret={{ include "hpa-guard.ownSecret" . }}
            - --service={{ $name }}
            - --ca-lifetime={{ .Values.tls.caLifetime }}
            - --certificate-lifetime={{ .Values.tls.certificateLifetime }}
            {{- end }}
            {{- if .Values.tls.clientCAConfigMap }}
            - --client-ca-file=/client-ca/ca.crt
            {{- end }}
          env:
            # It suits IPv4 and IPv6, and with hostNetwork it leaves the node's other networks out.
            - name: HPA_GUARD_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - name: https
              containerPort: {{ $port }}
            - name: status
              containerPort: {{ .Values.statusPort }}
          readinessProbe:
            httpGet:
              path: /readyz
              port: status
            # A process that is told to stop must leave the Service within shutdownDelay.
            periodSeconds: 1
            failureThreshold: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: status
            # Only its death closes the API server's connections to a hung process. It comes within
            # 25 s, before a write that waits on them is given up at 34 s.
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
            terminationGracePeriodSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $mountsCertificate .Values.tls.clientCAConfigMap }}
          volumeMounts:
            {{- if $mountsCertificate }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCAConfigMap }}
            - {name: client-ca, mountPath: /client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- if $mountsCertificate }}
        - name: tls
          secret:
            secretName: {{ include "hpa-guard.tlsSecret" . | quote }}
        {{- end }}
        {{- with .Values.tls.clientCAConfigMap }}
        - name: client-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
      {{- end }}
