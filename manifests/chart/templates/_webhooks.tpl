{{/* There is no caBundle here: the pods or cert-manager inject it, and a re-apply must not wipe it. */}}
{{- define "hcloud-warden.clientConfig" -}}
{{- if .root.Values.webhook.url -}}
url: {{ print (trimSuffix "/" .root.Values.webhook.url) .path | quote }}
{{- else -}}
service:
  name: hcloud-warden
  namespace: {{ .root.Release.Namespace | quote }}
  port: 443
  path: {{ .path }}
{{- end }}
{{- end }}

{{- define "hcloud-warden.webhookMetadata" -}}
name: hcloud-warden
labels:
  {{- include "hcloud-warden.labels" . | nindent 2 }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/hcloud-warden
{{- end }}
{{- end }}

{{/*
CEL: the named object lacks the ignore label. An objectSelector would also match on the old object, and so refuse the
update that adds the label while hcloud-warden is down.
*/}}
{{- define "hcloud-warden.notIgnored" -}}
{{ . }}.metadata.?labels[?'hcloud-warden/ignore'].orValue('') != 'true'
{{- end }}

{{/* CEL: the named object is a Service that hcloud-warden reviews. */}}
{{- define "hcloud-warden.inScope" -}}
{{ . }}.spec.type == 'LoadBalancer'
&& {{ . }}.spec.?loadBalancerClass.orValue('') in ['', 'hcloud-warden/load-balancer']
&& {{ include "hcloud-warden.notIgnored" . }}
{{- end }}

{{/* The namespaces whose Services and pods are reviewed. */}}
{{- define "hcloud-warden.namespaceSelector" -}}
{{- $namespaces := deepCopy (.Values.webhook.services.namespaceSelector | default dict) -}}
{{- $notIgnored := dict "key" "hcloud-warden/ignore" "operator" "NotIn" "values" (list "true") -}}
{{- $_ := set $namespaces "matchExpressions" (prepend ($namespaces.matchExpressions | default list) $notIgnored) -}}
{{- toYaml $namespaces }}
{{- end }}

{{/* What the two Service webhooks share. They fail closed, so they match as little as they can. */}}
{{- define "hcloud-warden.serviceWebhook" -}}
{{- $settings := .root.Values.webhook.services -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: {{ $settings.failurePolicy }}
timeoutSeconds: {{ $settings.timeoutSeconds }}
clientConfig:
  {{- include "hcloud-warden.clientConfig" . | nindent 2 }}
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: [services]
    operations: [CREATE, UPDATE]
    scope: Namespaced
namespaceSelector:
  {{- include "hcloud-warden.namespaceSelector" .root | nindent 2 }}
{{- with $settings.objectSelector }}
objectSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
matchConditions:
  - name: in-scope
    expression: |-
      {{- include "hcloud-warden.inScope" "object" | nindent 6 }}
  - name: not-being-deleted
    expression: "!has(object.metadata.deletionTimestamp)"
  - name: not-our-own-write
    expression: request.userInfo.username != 'system:serviceaccount:{{ .root.Release.Namespace }}:hcloud-warden'
  - name: enters-scope-or-changes
    expression: |-
      request.operation == 'CREATE'
      || !({{ include "hcloud-warden.inScope" "oldObject" | indent 8 | trim }})
      || object.spec != oldObject.spec
      || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
{{- end }}
