{{- if .Values.metrics.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "hcloud-warden.metadata" . | nindent 2 }}
    {{- with .Values.metrics.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: hcloud-warden
      rules:
        - alert: HcloudWardenDown
          expr: absent(hcloud_warden_leader)
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: No replica of hcloud-warden is reporting
            description: While none runs, LoadBalancer Services cannot be created or changed, and targets do not follow Nodes.
        - alert: HcloudWardenNoLeader
          expr: max(hcloud_warden_leader) == 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: No replica of hcloud-warden holds the Lease
            description: Balancers are not being reconciled. A replica with no Hetzner token never leads. Check the Lease hcloud-warden and the pods' logs.
        - alert: HcloudWardenCertificateExpiring
          expr: min(hcloud_warden_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
          for: 1h
          labels: { severity: warning }
          annotations:
            summary: The webhook certificate expires within a week
            description: Renewal is failing. Check the Secret hcloud-warden-tls and the pods' logs.
        - alert: HcloudWardenListenerCertificateAtRisk
          expr: hcloud_warden_listener_certificate_at_risk > 0
          for: 1h
          labels: { severity: warning }
          annotations:
            summary: A certificate on a balancer is near its expiry, or could not be renewed
            description: The Service's LoadBalancerReady condition names it and gives the fix, as does hcloud-warden doctor.
        - alert: HcloudWardenListenerCertificateExpiring
          expr: hcloud_warden_listener_certificate_expiry_timestamp_seconds - time() < 3 * 86400 and hcloud_warden_listener_certificate_at_risk > 0
          for: 15m
          labels: { severity: critical }
          annotations:
            summary: A certificate on a balancer has expired, or does so within three days
            description: Clients will refuse to connect. The Service's LoadBalancerReady condition names it and gives the fix.
        - alert: HcloudWardenAdmissionSlow
          expr: histogram_quantile(0.99, sum by (webhook, le) (rate(hcloud_warden_admission_duration_seconds_bucket[10m]))) > 2
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Admission takes more than two seconds
            description: A Node whose review times out keeps a foreign provider ID for good. Check the pods' CPU and their route to Hetzner.
        - alert: HcloudWardenServicesNotReady
          expr: max(hcloud_warden_services_not_ready) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: A LoadBalancer Service has no working balancer
            description: Its LoadBalancerReady condition and its Events give the cause, as does hcloud-warden doctor.
        - alert: HcloudWardenNoHealthyTarget
          # A listener whose targets all lack a verdict is left to the next alert.
          expr: >-
            max by (namespace, service, port) (hcloud_warden_targets{state="healthy"}) == 0
            unless (
              max by (namespace, service, port) (hcloud_warden_targets{state="unknown"}) > 0
              and max by (namespace, service, port) (hcloud_warden_targets{state="unhealthy"}) == 0
            )
          for: 3m
          labels: { severity: critical }
          annotations:
            summary: {{`Port {{ $labels.port }} of the Service {{ $labels.namespace }}/{{ $labels.service }} has no healthy target`}}
            description: It answers no request. The Service's LoadBalancerUnhealthy Event gives the cause, as does hcloud-warden doctor.
        - alert: HcloudWardenServicesUnverified
          expr: max(hcloud_warden_services_unverified) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: The health of a LoadBalancer Service is unknown
            description: Hetzner cannot be read or gives no verdict, so an outage would go unseen. The Service's LoadBalancerHealthy condition says which.
        - alert: HcloudWardenOrphanedBalancers
          expr: max(hcloud_warden_orphaned_balancers) > 0
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: A balancer has outlived its Service without a cleanup
            description: It costs money, and forwards to NodePorts that another Service may get. hcloud-warden list names it, and hcloud-warden prune deletes it.
        - alert: HcloudWardenSecondWriter
          expr: max(hcloud_warden_second_writer) > 0
          for: 1m
          labels: { severity: critical }
          annotations:
            summary: The balancers serve another cluster of the same name
            description: Their targets are no running Nodes here, so this cluster is probably a copy. It writes nothing to Hetzner. LoadBalancerReady on its Services has the remedy.
        - alert: HcloudWardenNodesUnidentified
          expr: max(hcloud_warden_nodes_unidentified) > 0
          for: 30m
          labels: { severity: warning }
          annotations:
            summary: A Node matches no Hetzner server
            description: It gets no traffic from balancers. Its Events give the reason; the label hcloud-warden/ignore=true opts it out.
        - alert: HcloudWardenReconcilesFailing
          expr: sum(increase(hcloud_warden_reconciles_total{result="failed"}[15m])) > 0
          for: 30m
          labels: { severity: warning }
          annotations:
            summary: Reconciles keep failing
            description: Look for SyncLoadBalancerFailed Events on Services.
        - alert: HcloudWardenCredentialsRejected
          # A refused Robot login is not tried again before a restart, so its count never rises a second time.
          expr: >-
            sum by (api) (hcloud_warden_hetzner_requests_total{api="robot",status="401"}) > 0
            or sum by (api) (increase(hcloud_warden_hetzner_requests_total{api="cloud",status="401"}[15m])) > 0
          for: 5m
          labels: { severity: critical }
          annotations:
            summary: Hetzner rejects the credentials
            description: Put valid ones in the Secret {{ .Values.hcloud.secretName }}. Robot's are read only at the start, so restart the pods for those.
        - alert: HcloudWardenPolicyInvalid
          expr: max(hcloud_warden_policy_file_invalid) > 0
          for: 1m
          labels: { severity: warning }
          annotations:
            summary: The policy file is wrong
            description: The last good policy stays in effect, but a pod that restarts will not start. The log has the line and the cause.
        - alert: HcloudWardenRateLimitLow
          expr: min(hcloud_warden_hetzner_rate_limit_remaining) < 360
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Less than a tenth of the Hetzner API budget is left
            description: Every client of the project shares it. hcloud_warden_hetzner_requests_total shows the share of hcloud-warden.
        - alert: HcloudWardenWatchesRestarting
          expr: sum by (resource) (increase(hcloud_warden_watch_restarts_total[15m])) > 20
          for: 15m
          labels: { severity: warning }
          annotations:
            summary: Watches on the API server keep breaking
            description: Decisions may rest on stale data. Check the API servers and any proxy in front of them.
{{- end }}
