/** Names that users and other controllers depend on. None of them may change. */

export const PRODUCT = 'hcloud-warden';
export const HETZNER_PREFIX = 'load-balancer.hetzner.cloud/';
export const WARDEN_PREFIX = 'hcloud-warden/';

export const LOAD_BALANCER_CLASS = 'hcloud-warden/load-balancer';
export const IGNORE_LABEL = 'hcloud-warden/ignore';
export const DEFAULTED_ANNOTATION = 'hcloud-warden/defaulted';
export const REPLACED_ID_ANNOTATION = 'hcloud-warden/replaced-provider-id';
export const PRE_STOP_ANNOTATION = 'hcloud-warden/pre-stop-seconds';
export const GRACE_ANNOTATION = 'hcloud-warden/grace-period-seconds';
export const FINALIZER = 'hcloud-warden/cleanup';
export const READY_CONDITION = 'LoadBalancerReady';
export const HEALTHY_CONDITION = 'LoadBalancerHealthy';

export const TLS_SECRET = 'hcloud-warden-tls';
export const ADOPTIONS_CONFIG_MAP = 'hcloud-warden-adoptions';
export const BALANCERS_CONFIG_MAP = 'hcloud-warden-balancers';

/** Set by every controller built on k8s.io/cloud-provider: HCCM, and ServiceLB in k3s and RKE2. */
export const CLOUD_PROVIDER_FINALIZER = 'service.kubernetes.io/load-balancer-cleanup';
export const LAST_APPLIED_ANNOTATION = 'kubectl.kubernetes.io/last-applied-configuration';
export const EXCLUSION_LABEL = 'node.kubernetes.io/exclude-from-external-load-balancers';
export const AUTOSCALER_TAINT = 'ToBeDeletedByClusterAutoscaler';
export const UNINITIALIZED_TAINT = 'node.cloudprovider.kubernetes.io/uninitialized';

/** The page of the manual that denials point to where an address is at stake. */
export const MOVING_GUIDE = 'docs/guides/moving.md';
