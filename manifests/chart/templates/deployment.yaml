apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "hcloud-warden.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A surge pod would wait for the host ports of the pod that it replaces.
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
    {{- else }}
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- end }}
  selector:
    matchLabels:
      {{- include "hcloud-warden.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hcloud-warden.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: hcloud-warden
      enableServiceLinks: false
      {{- range $field := list "priorityClassName" "terminationGracePeriodSeconds" "hostNetwork" "dnsPolicy" "imagePullSecrets" "nodeSelector" "affinity" }}
      {{- if get $.Values $field }}
      {{- pick $.Values $field | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      tolerations:
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- /* They are not in values.yaml, so that --reuse-values gets them too. The first toleration that matches wins. */}}
        # Kubernetes would leave a replica on a failed Node for 300 s. It needs about 50 s to find a Node unreachable.
        - { key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 5 }
        - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 45 }
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          # At this priority, DoNotSchedule would preempt other pods to make room on a second Node.
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "hcloud-warden.selectorLabels" . | nindent 14 }}
        {{- end }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: hcloud-warden
          {{- with .Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            {{- if .Values.certManager.enabled }}
            - --tls-cert-file=/etc/hcloud-warden/tls/tls.crt
            - --tls-key-file=/etc/hcloud-warden/tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- include "hcloud-warden.environment" . | trim | nindent 12 }}
          ports:
            - { name: webhook, containerPort: {{ .Values.webhook.port }} }
            - { name: metrics, containerPort: {{ .Values.metrics.port }} }
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          lifecycle:
            # Keeps serving until the API servers have seen the endpoint go.
            preStop:
              sleep: { seconds: 5 }
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - { name: hcloud, mountPath: /etc/hcloud-warden/hcloud, readOnly: true }
            - { name: policy, mountPath: /etc/hcloud-warden/policy, readOnly: true }
            {{- if .Values.certManager.enabled }}
            - { name: tls, mountPath: /etc/hcloud-warden/tls, readOnly: true }
            {{- end }}
      volumes:
        - name: hcloud
          secret:
            secretName: {{ .Values.hcloud.secretName | quote }}
            # Service admission works without a token.
            optional: true
            items:
              - { key: {{ .Values.hcloud.tokenKey | quote }}, path: token }
        - name: policy
          configMap:
            name: hcloud-warden-policy
        {{- if .Values.certManager.enabled }}
        - name: tls
          secret:
            secretName: hcloud-warden-tls
        {{- end }}
