# Generated from chart/ by `npm run generate:manifests`. Change it with a kustomize overlay.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hcloud-warden
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups:
      - ""
    resources:
      - services
    verbs:
      - get
      - list
      - watch
      - patch
  - apiGroups:
      - ""
    resources:
      - nodes
    verbs:
      - get
      - list
      - watch
      - patch
  - apiGroups:
      - ""
    resources:
      - services/status
    verbs:
      - patch
  - apiGroups:
      - ""
    resources:
      - namespaces
    verbs:
      - get
      - list
      - watch
  - apiGroups:
      - ""
    resources:
      - events
    verbs:
      - create
      - patch
  - apiGroups:
      - discovery.k8s.io
    resources:
      - endpointslices
    verbs:
      - list
      - watch
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    verbs:
      - get
  - apiGroups:
      - apps
    resources:
      - deployments
      - daemonsets
    verbs:
      - list
      - watch
  - apiGroups:
      - admissionregistration.k8s.io
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
    resourceNames:
      - hcloud-warden
    verbs:
      - get
      - list
      - watch
      - update
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hcloud-warden
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hcloud-warden
subjects:
  - kind: ServiceAccount
    name: hcloud-warden
    namespace: kube-system
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hcloud-warden-policy
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
data:
  policy.yaml: |
    {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hcloud-warden
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: hcloud-warden
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hcloud-warden
        app.kubernetes.io/version: 0.1.0
    spec:
      serviceAccountName: hcloud-warden
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 30
      dnsPolicy: Default
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - effect: NoSchedule
          key: node.cloudprovider.kubernetes.io/uninitialized
          operator: Exists
        - effect: NoSchedule
          key: node.kubernetes.io/not-ready
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/control-plane
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/master
          operator: Exists
        - effect: NoSchedule
          key: node-role.kubernetes.io/controlplane
          operator: Exists
        - key: CriticalAddonsOnly
          operator: Exists
        - key: node.kubernetes.io/unreachable
          operator: Exists
          effect: NoExecute
          tolerationSeconds: 5
        - key: node.kubernetes.io/not-ready
          operator: Exists
          effect: NoExecute
          tolerationSeconds: 45
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys:
            - pod-template-hash
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hcloud-warden
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: hcloud-warden
          image: hcloud-warden:0.1.0
          imagePullPolicy: IfNotPresent
          args:
            - serve
          env:
            - name: HCLOUD_TOKEN_FILE
              value: /etc/hcloud-warden/hcloud/token
            - name: WARDEN_ENFORCEMENT
              value: deny
            - name: WARDEN_GRACEFUL
              value: "true"
            - name: WARDEN_LOG_LEVEL
              value: info
            - name: WARDEN_MANAGE
              value: auto
            - name: WARDEN_METRICS_PORT
              value: "8080"
            - name: WARDEN_NAMESPACE
              value: kube-system
            - name: WARDEN_POLICY_FILE
              value: /etc/hcloud-warden/policy/policy.yaml
            - name: WARDEN_PORT
              value: "9443"
            - name: WARDEN_RESYNC_PERIOD
              value: 60s
            - name: WARDEN_WRITE_PROVIDER_IDS
              value: "true"
          ports:
            - name: webhook
              containerPort: 9443
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          resources:
            limits:
              memory: 384Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
                - ALL
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: hcloud
              mountPath: /etc/hcloud-warden/hcloud
              readOnly: true
            - name: policy
              mountPath: /etc/hcloud-warden/policy
              readOnly: true
      volumes:
        - name: hcloud
          secret:
            secretName: hcloud
            optional: true
            items:
              - key: token
                path: token
        - name: policy
          configMap:
            name: hcloud-warden-policy
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hcloud-warden
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hcloud-warden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hcloud-warden
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
rules:
  - apiGroups:
      - coordination.k8s.io
    resources:
      - leases
    resourceNames:
      - hcloud-warden
    verbs:
      - get
      - list
      - watch
      - create
      - update
      - patch
  - apiGroups:
      - ""
    resources:
      - configmaps
    resourceNames:
      - hcloud-warden-adoptions
      - hcloud-warden-balancers
    verbs:
      - get
      - list
      - watch
      - create
      - update
      - patch
  - apiGroups:
      - ""
    resources:
      - secrets
    resourceNames:
      - hcloud-warden-tls
    verbs:
      - get
      - list
      - watch
      - create
      - update
      - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hcloud-warden
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hcloud-warden
subjects:
  - kind: ServiceAccount
    name: hcloud-warden
    namespace: kube-system
---
apiVersion: v1
kind: Service
metadata:
  name: hcloud-warden
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    app.kubernetes.io/name: hcloud-warden
  ports:
    - name: webhook
      port: 443
      targetPort: webhook
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: hcloud-warden
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: hcloud-warden
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
webhooks:
  - name: services.hcloud-warden.io
    reinvocationPolicy: IfNeeded
    admissionReviewVersions:
      - v1
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service:
        name: hcloud-warden
        namespace: kube-system
        port: 443
        path: /mutate/services
    rules:
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - services
        operations:
          - CREATE
          - UPDATE
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - key: hcloud-warden/ignore
          operator: NotIn
          values:
            - "true"
    matchConditions:
      - name: in-scope
        expression: |-
          object.spec.type == 'LoadBalancer'
          && object.spec.?loadBalancerClass.orValue('') in ['', 'hcloud-warden/load-balancer']
          && object.metadata.?labels[?'hcloud-warden/ignore'].orValue('') != 'true'
      - name: not-being-deleted
        expression: "!has(object.metadata.deletionTimestamp)"
      - name: not-our-own-write
        expression: request.userInfo.username != 'system:serviceaccount:kube-system:hcloud-warden'
      - name: enters-scope-or-changes
        expression: |-
          request.operation == 'CREATE'
          || !(oldObject.spec.type == 'LoadBalancer'
            && oldObject.spec.?loadBalancerClass.orValue('') in ['', 'hcloud-warden/load-balancer']
            && oldObject.metadata.?labels[?'hcloud-warden/ignore'].orValue('') != 'true')
          || object.spec != oldObject.spec
          || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
  - name: nodes.hcloud-warden.io
    admissionReviewVersions:
      - v1
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 3
    clientConfig:
      service:
        name: hcloud-warden
        namespace: kube-system
        port: 443
        path: /mutate/nodes
    rules:
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - nodes
        operations:
          - CREATE
          - UPDATE
        scope: Cluster
    matchConditions:
      - name: not-ignored
        expression: object.metadata.?labels[?'hcloud-warden/ignore'].orValue('') != 'true'
      - name: no-hetzner-provider-id
        expression: "!object.spec.?providerID.orValue('').matches('^(hcloud://(bm-)?|hrobot://)[0-9]+$')"
      - name: created-or-given-its-provider-id
        expression: |-
          request.operation == 'CREATE'
          || (oldObject.spec.?providerID.orValue('') == '' && object.spec.?providerID.orValue('') != '')
  - name: pods.hcloud-warden.io
    admissionReviewVersions:
      - v1
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 2
    reinvocationPolicy: IfNeeded
    clientConfig:
      service:
        name: hcloud-warden
        namespace: kube-system
        port: 443
        path: /mutate/pods
    rules:
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - pods
        operations:
          - CREATE
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - key: hcloud-warden/ignore
          operator: NotIn
          values:
            - "true"
    objectSelector:
      matchExpressions:
        - key: hcloud-warden/ignore
          operator: NotIn
          values:
            - "true"
        - key: app.kubernetes.io/name
          operator: NotIn
          values:
            - hcloud-warden
    matchConditions:
      - name: may-be-behind-a-service
        expression: |-
          has(object.metadata.labels) && object.spec.?restartPolicy.orValue('Always') == 'Always'
          && !object.metadata.?annotations[?'kubernetes.io/config.mirror'].hasValue()
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: hcloud-warden
  labels:
    app.kubernetes.io/name: hcloud-warden
    app.kubernetes.io/version: 0.1.0
webhooks:
  - name: services.hcloud-warden.io
    admissionReviewVersions:
      - v1
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 5
    clientConfig:
      service:
        name: hcloud-warden
        namespace: kube-system
        port: 443
        path: /validate/services
    rules:
      - apiGroups:
          - ""
        apiVersions:
          - v1
        resources:
          - services
        operations:
          - CREATE
          - UPDATE
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - key: hcloud-warden/ignore
          operator: NotIn
          values:
            - "true"
    matchConditions:
      - name: in-scope
        expression: |-
          object.spec.type == 'LoadBalancer'
          && object.spec.?loadBalancerClass.orValue('') in ['', 'hcloud-warden/load-balancer']
          && object.metadata.?labels[?'hcloud-warden/ignore'].orValue('') != 'true'
      - name: not-being-deleted
        expression: "!has(object.metadata.deletionTimestamp)"
      - name: not-our-own-write
        expression: request.userInfo.username != 'system:serviceaccount:kube-system:hcloud-warden'
      - name: enters-scope-or-changes
        expression: |-
          request.operation == 'CREATE'
          || !(oldObject.spec.type == 'LoadBalancer'
            && oldObject.spec.?loadBalancerClass.orValue('') in ['', 'hcloud-warden/load-balancer']
            && oldObject.metadata.?labels[?'hcloud-warden/ignore'].orValue('') != 'true')
          || object.spec != oldObject.spec
          || object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
