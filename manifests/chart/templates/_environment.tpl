{{/* Settings are literal variables, because `hcloud-warden doctor` reads them back from the Deployment. */}}
{{- define "hcloud-warden.environment" -}}
{{- $hcloud := .Values.hcloud }}
{{- $robot := .Values.robot }}
{{- $proxy := .Values.proxy | default dict }}
{{- $defaults := .Values.loadBalancers | default dict }}
{{- if and $hcloud.network $hcloud.networkKey }}
  {{- fail "Set hcloud.network or hcloud.networkKey, not both" }}
{{- end }}
{{- if and $proxy.url $proxy.urlKey }}
  {{- fail "Set proxy.url or proxy.urlKey, not both" }}
{{- end }}
{{- if and $defaults.location $defaults.networkZone }}
  {{- fail "Set loadBalancers.location or loadBalancers.networkZone, not both" }}
{{- end }}
{{- if eq (int .Values.webhook.port) (int .Values.metrics.port) }}
  {{- fail "webhook.port and metrics.port must differ" }}
{{- end }}

{{- $labels := list }}
{{- range $key, $value := .Values.balancerLabels }}
  {{- $labels = append $labels (printf "%s=%s" $key $value) }}
{{- end }}

{{- $literals := dict
  "WARDEN_NAMESPACE" .Release.Namespace
  "WARDEN_HOST" .Values.host
  "WARDEN_PORT" .Values.webhook.port
  "WARDEN_METRICS_PORT" .Values.metrics.port
  "WARDEN_ENFORCEMENT" .Values.enforcement
  "WARDEN_MANAGE" .Values.manage
  "WARDEN_CLUSTER_NAME" .Values.clusterName
  "WARDEN_NAME_TEMPLATE" .Values.nameTemplate
  "WARDEN_BALANCER_LABELS" (join "," $labels)
  "WARDEN_GRACEFUL" .Values.graceful
  "WARDEN_WRITE_PROVIDER_IDS" .Values.writeProviderIds
  "WARDEN_POLICY_FILE" "/etc/hcloud-warden/policy/policy.yaml"
  "WARDEN_RESYNC_PERIOD" .Values.resyncPeriod
  "WARDEN_LOG_LEVEL" .Values.logLevel
  "HCLOUD_TOKEN_FILE" "/etc/hcloud-warden/hcloud/token"
  "HTTPS_PROXY" $proxy.url
  "HTTP_PROXY" $proxy.url
  "NO_PROXY" $proxy.noProxy
  "HCLOUD_ENDPOINT" $hcloud.endpoint
  "HCLOUD_NETWORK" $hcloud.network
  "HCLOUD_LOAD_BALANCERS_LOCATION" $defaults.location
  "HCLOUD_LOAD_BALANCERS_NETWORK_ZONE" $defaults.networkZone
  "HCLOUD_LOAD_BALANCERS_TYPE" $defaults.type
  "HCLOUD_LOAD_BALANCERS_ALGORITHM_TYPE" $defaults.algorithmType
  "HCLOUD_LOAD_BALANCERS_DISABLE_IPV6" $defaults.disableIpv6
  "HCLOUD_LOAD_BALANCERS_DISABLE_PUBLIC_NETWORK" $defaults.disablePublicNetwork
  "HCLOUD_LOAD_BALANCERS_DISABLE_PRIVATE_INGRESS" $defaults.disablePrivateIngress
  "HCLOUD_LOAD_BALANCERS_USE_PRIVATE_IP" $defaults.usePrivateIp
  "HCLOUD_LOAD_BALANCERS_PRIVATE_SUBNET_IP_RANGE" $defaults.privateSubnetIpRange
  "HCLOUD_LOAD_BALANCERS_USES_PROXYPROTOCOL" $defaults.usesProxyprotocol
  "HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_INTERVAL" $defaults.healthCheckInterval
  "HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_TIMEOUT" $defaults.healthCheckTimeout
  "HCLOUD_LOAD_BALANCERS_HEALTH_CHECK_RETRIES" $defaults.healthCheckRetries
}}
{{- $secretKeys := dict }}
{{- if $hcloud.networkKey }}
  {{- $_ := set $secretKeys "HCLOUD_NETWORK" $hcloud.networkKey }}
{{- end }}
{{- if $proxy.urlKey }}
  {{- $_ := set $secretKeys "HTTPS_PROXY" $proxy.urlKey }}
  {{- $_ := set $secretKeys "HTTP_PROXY" $proxy.urlKey }}
{{- end }}
{{- if $robot.enabled }}
  {{- $_ := set $literals "ROBOT_ENABLED" true }}
  {{- $_ := set $literals "ROBOT_ENDPOINT" $robot.endpoint }}
  {{- $_ := set $secretKeys "ROBOT_USER" $robot.userKey }}
  {{- $_ := set $secretKeys "ROBOT_PASSWORD" $robot.passwordKey }}
{{- end }}

{{- range $name, $value := $literals }}
{{- /* false is a setting; only null and "" are not. */}}
{{- if not (or (kindIs "invalid" $value) (eq (toString $value) "")) }}
- name: {{ $name }}
  {{- /* Helm reads numbers as floats, and would print a network's ID as 1.234567e+06. */}}
  value: {{ kindIs "float64" $value | ternary (int64 $value) $value | quote }}
{{- end }}
{{- end }}
{{- range $name, $key := $secretKeys }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef:
      name: {{ $hcloud.secretName | quote }}
      key: {{ $key | quote }}
      {{- /* Robot works without credentials, but a missing network or proxy would silently send traffic another way. */}}
      optional: {{ hasPrefix "ROBOT_" $name }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}
