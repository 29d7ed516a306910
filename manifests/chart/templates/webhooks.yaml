apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "hcloud-warden.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: services.hcloud-warden.io
    reinvocationPolicy: IfNeeded
    {{- include "hcloud-warden.serviceWebhook" (dict "root" . "path" "/mutate/services") | nindent 4 }}
  {{- /* Under helm upgrade --reuse-values the value may be absent, which means true. */}}
  {{- if ne (toString .Values.writeProviderIds) "false" }}
  - name: nodes.hcloud-warden.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ .Values.webhook.nodes.failurePolicy }}
    timeoutSeconds: {{ .Values.webhook.nodes.timeoutSeconds }}
    clientConfig:
      {{- include "hcloud-warden.clientConfig" (dict "root" . "path" "/mutate/nodes") | nindent 6 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [CREATE, UPDATE]
        scope: Cluster
    {{- with .Values.webhook.nodes.objectSelector }}
    objectSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    matchConditions:
      - name: not-ignored
        expression: {{ include "hcloud-warden.notIgnored" "object" | quote }}
      - name: no-hetzner-provider-id
        expression: |-
          !object.spec.?providerID.orValue('').matches('^(hcloud://(bm-)?|hrobot://)[0-9]+$')
      {{- /* Once set, the ID is immutable: a webhook that rewrote it would fail every update of the Node. */}}
      - name: created-or-given-its-provider-id
        expression: |-
          request.operation == 'CREATE'
          || (oldObject.spec.?providerID.orValue('') == '' && object.spec.?providerID.orValue('') != '')
  {{- end }}
  {{- if ne (toString .Values.preStopSleep) "false" }}
  - name: pods.hcloud-warden.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # No pod may depend on hcloud-warden, so neither of these is a value.
    failurePolicy: Ignore
    timeoutSeconds: 2
    # A sidecar that a later webhook injects needs the sleep too.
    reinvocationPolicy: IfNeeded
    clientConfig:
      {{- include "hcloud-warden.clientConfig" (dict "root" . "path" "/mutate/pods") | nindent 6 }}
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
        scope: Namespaced
    namespaceSelector:
      {{- include "hcloud-warden.namespaceSelector" . | nindent 6 }}
    objectSelector:
      matchExpressions:
        - { key: hcloud-warden/ignore, operator: NotIn, values: ["true"] }
        - { key: app.kubernetes.io/name, operator: NotIn, values: [hcloud-warden] }
    matchConditions:
      - name: may-be-behind-a-service
        expression: |-
          has(object.metadata.labels) && object.spec.?restartPolicy.orValue('Always') == 'Always'
          && !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "hcloud-warden.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: services.hcloud-warden.io
    {{- include "hcloud-warden.serviceWebhook" (dict "root" . "path" "/validate/services") | nindent 4 }}
