{{- define "hcloud-warden.subjects" -}}
subjects:
  - kind: ServiceAccount
    name: hcloud-warden
    namespace: {{ .Release.Namespace | quote }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hcloud-warden.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hcloud-warden
  labels:
    {{- include "hcloud-warden.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch{{ if .Values.writeProviderIds }}, patch{{ end }}]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # A kubelet's Lease shows that its Node runs in this cluster, and not in the one that this is a copy of.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  # To see whether hcloud-cloud-controller-manager or another controller runs the balancers, in whatever namespace.
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    verbs: [list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [hcloud-warden]
    verbs: [get, list, watch{{ if not .Values.certManager.enabled }}, update, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hcloud-warden
  labels:
    {{- include "hcloud-warden.labels" . | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hcloud-warden }
{{ include "hcloud-warden.subjects" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "hcloud-warden.metadata" . | nindent 2 }}
# These are created by apply or PUT, never by POST, so resourceNames limit their creation too.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hcloud-warden]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hcloud-warden-adoptions, hcloud-warden-balancers]
    verbs: [get, list, watch, create, update, patch]
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hcloud-warden-tls]
    verbs: [get, list, watch, create, update, patch]
  {{- end }}
  {{- if ne .Release.Namespace "kube-system" }}
  # When this namespace is deleted, the leader deletes its LoadBalancer Services while it can still clean up after them.
  - apiGroups: [""]
    resources: [services]
    verbs: [delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "hcloud-warden.metadata" . | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: hcloud-warden }
{{ include "hcloud-warden.subjects" . }}
