/** The reasons of the conditions and Events that hcloud-warden writes. They are public names: users filter on them. */

interface ConditionReasonInfo {
  readonly status: 'True' | 'False' | 'Unknown';
  /** One line for the reference page. */
  readonly summary: string;
}

interface EventReasonInfo {
  readonly object: 'Service' | 'Node';
  readonly type: 'Normal' | 'Warning';
  /** One line for the reference page. */
  readonly summary: string;
}

/** The reasons of the `LoadBalancerReady` condition. */
// biome-ignore format: one reason to a row
export const CONDITION_REASONS = {
  Ready: { status: 'True', summary: 'The balancer has a listener for each TCP port, and at least one target.' },
  TlsSecretNotFollowed: { status: 'True', summary: "The balancer serves, but hcloud-warden may no longer read the Service's Secret, so a renewed certificate would not be uploaded." },
  NoEligibleNodes: { status: 'True', summary: 'No Node is eligible, so the balancer keeps the targets that it had.' },
  InvalidService: { status: 'False', summary: 'The Service breaks a rule of admission.' },
  RefusedByPolicy: { status: 'False', summary: 'The policy does not allow the balancer, or the certificate of a listener.' },
  BalancerHeld: { status: 'False', summary: 'The named balancer belongs to another Service, namespace, cluster or owner.' },
  WaitingForHolder: { status: 'False', summary: 'The Service is a guest, and the holder does not have the shared balancer yet.' },
  WaitingToReplace: { status: 'False', summary: 'The Service is a successor, and gets the balancer when its holder is deleted. Deploys do not wait for that.' },
  MoveCancelled: { status: 'False', summary: 'The Service is leaving, and its successor has gone. The balancer serves it while it has ready pods, and is then retained.' },
  MovingLoadBalancer: { status: 'False', summary: "The balancer is passing from its holder to the successor." },
  NoTargets: { status: 'False', summary: 'The balancer has no target.' },
  NoListeners: { status: 'False', summary: 'A TCP port of the Service has no listener.' },
  CertificatePending: { status: 'False', summary: 'An `https` listener waits for Hetzner to issue its managed certificate.' },
  CertificateFailed: { status: 'False', summary: "Hetzner could not issue the managed certificate." },
  CertificateConflict: { status: 'False', summary: 'Hetzner allows one managed certificate for a set of domains, and the project has another.' },
  CertificateExpired: { status: 'False', summary: 'Every certificate of an `https` listener has expired.' },
  TlsSecretMissing: { status: 'False', summary: 'An `https` listener waits for a Secret that `tls-secret` names.' },
  TlsSecretInvalid: { status: 'False', summary: 'That Secret has no valid certificate with its private key.' },
  TlsSecretForbidden: { status: 'False', summary: "hcloud-warden may not read Secrets in the Service's namespace. The chart's `tlsSecrets.namespaces` allows it." },
  TlsSecretUnread: { status: 'False', summary: 'The API server has not answered for that Secret yet.' },
  CertificatesUnread: { status: 'False', summary: "The project's certificates could not be read, so an `https` listener waits." },
  NetworkNotFound: { status: 'False', summary: 'The project has no network with the name or ID in `HCLOUD_NETWORK`.' },
  NetworkUnavailable: { status: 'False', summary: "The balancer cannot join the network: there is no subnet in its zone, or its private address is taken." },
  StillPublic: { status: 'False', summary: 'The public interface cannot be turned off until the balancer is on a network, and every target is private and has passed its check. No listener is added meanwhile.' },
  NotInCatalogue: { status: 'False', summary: 'Hetzner does not list the location, the network zone or the type.' },
  NotCreated: { status: 'False', summary: 'The balancer could not be created, and no other reason applies.' },
  WrongProject: { status: 'False', summary: "The token's project has none of the cluster's balancers and no Node's server, so nothing is written and a deletion waits." },
  BalancerMissing: { status: 'False', summary: 'The adopted balancer has been deleted. The Service waits for its owner to create it again.' },
  AwaitingAnswer: { status: 'False', summary: 'Hetzner may still carry out an earlier write. A deletion, a release or a new balancer name waits for that, for up to a minute.' },
  CheckingForSecondWriter: { status: 'False', summary: 'No target is a running Node of this cluster, so it may be a copy. Writes wait for up to two minutes.' },
  SecondWriter: { status: 'False', summary: 'The balancers serve another cluster of the same name, so this one writes nothing to Hetzner.' },
  HetznerRefused: { status: 'False', summary: "Hetzner rejected a write that the Service needs. It is retried." },
  HetznerUnavailable: { status: 'False', summary: 'A request to Hetzner failed while the balancer was not working. It is retried.' },
  TokenRejected: { status: 'False', summary: 'The token is missing, revoked or read-only, and the balancer is not working.' },
  CleanupFailed: { status: 'False', summary: 'The Service is being deleted or released, and something at Hetzner could not be removed. The finalizer stays.' },
} as const satisfies Record<string, ConditionReasonInfo>;

/** The reasons of the `LoadBalancerHealthy` condition. */
// biome-ignore format: one reason to a row
export const HEALTH_REASONS = {
  Healthy: { status: 'True', summary: 'Every listener of the Service has a healthy target.' },
  NoTargets: { status: 'False', summary: 'The balancer has no target.' },
  NoReadyPods: { status: 'False', summary: 'The Service has no ready pod.' },
  PodsNotOnTargets: { status: 'False', summary: 'Under `externalTrafficPolicy: Local`, no Node with a ready pod is a target.' },
  CheckTimesOut: { status: 'False', summary: 'The health check gets no answer in time, as when a firewall drops it.' },
  WrongCheckPort: { status: 'False', summary: 'The health check goes to a port that cannot answer it.' },
  TLSMismatch: { status: 'False', summary: 'The health check speaks TLS and the port does not, or the reverse.' },
  UnexpectedResponse: { status: 'False', summary: 'The health check gets a status or a body that it does not accept.' },
  PrivateAddressInStatus: { status: 'False', summary: "No private target can be reached, and the status has the balancer's private address, which breaks kube-proxy in IPVS mode." },
  TargetsFailing: { status: 'False', summary: 'The targets fail the health check in another way, such as by refusing the connection.' },
  AwaitingVerdict: { status: 'Unknown', summary: 'A listener, a target or a pod has changed, and the health checks have yet to show the result.' },
  NoVerdict: { status: 'Unknown', summary: 'The health checks have had their time, and Hetzner reports no result.' },
  NotChecked: { status: 'Unknown', summary: 'A port of the Service has no listener. `LoadBalancerReady` says why.' },
  Unverified: { status: 'Unknown', summary: 'Hetzner cannot be read: the token is missing or revoked, the API fails, or the request budget is spent.' },
} as const satisfies Record<string, ConditionReasonInfo>;

/** The reasons of `Reconciling` and `Stalled`, which Helm and Flux read. A Service has at most one of them, and only while it is true. */
// biome-ignore format: one reason to a row
export const PROGRESS_REASONS = {
  EnsuringLoadBalancer: { type: 'Reconciling', summary: 'The balancer is being created or changed, or waits for something that may come by itself.' },
  VerifyingChange: { type: 'Reconciling', summary: 'A change is on trial, and is rolled back unless a target passes its health check.' },
  LoadBalancerNotReady: { type: 'Stalled', summary: '`LoadBalancerReady` is false, and stays so until someone acts.' },
  ChangeRolledBack: { type: 'Stalled', summary: 'The balancer serves with its old setting, because no target passed with the new one.' },
  ChangeRefused: { type: 'Stalled', summary: 'The balancer serves, but Hetzner, the policy or hcloud-warden refuses something that the Service asks for.' },
} as const;

// biome-ignore format: one reason to a row
export const EVENT_REASONS = {
  EnsuringLoadBalancer: { object: 'Service', type: 'Normal', summary: 'hcloud-warden takes the Service on, is about to create its balancer, or waits for its certificate.' },
  EnsuredLoadBalancer: { object: 'Service', type: 'Normal', summary: 'The balancer is ready.' },
  UpdatedLoadBalancer: { object: 'Service', type: 'Normal', summary: 'A ready balancer was changed.' },
  DeletingLoadBalancer: { object: 'Service', type: 'Normal', summary: 'The cleanup at Hetzner has begun.' },
  DeletedLoadBalancer: { object: 'Service', type: 'Normal', summary: 'The balancer has been deleted or kept.' },
  ReleasedLoadBalancer: { object: 'Service', type: 'Normal', summary: 'hcloud-warden no longer manages the Service, and leaves its balancer running.' },
  LoadBalancerDegraded: { object: 'Service', type: 'Warning', summary: 'The balancer is ready, but falls short of what the Service asks for, or the Service has an error that does not stop it.' },
  SyncLoadBalancerFailed: { object: 'Service', type: 'Warning', summary: 'The balancer is not ready, or a reconcile failed and is retried.' },
  LoadBalancerSkipped: { object: 'Service', type: 'Warning', summary: 'Another controller has had the Service, or may still write to its balancer, so hcloud-warden leaves it alone.' },
  LoadBalancerUnhealthy: { object: 'Service', type: 'Warning', summary: "`LoadBalancerHealthy` has turned false, or its reason has changed. Or a port of a balancer of HCCM's has no healthy target." },
  LoadBalancerRecovered: { object: 'Service', type: 'Normal', summary: 'Every port has a healthy target again after a Warning.' },
  LoadBalancerUnverified: { object: 'Service', type: 'Warning', summary: 'Hetzner cannot be read, so nothing is known of the health of the balancer.' },
  AddressBlocked: { object: 'Service', type: 'Warning', summary: 'Hetzner has blocked a public address of the balancer.' },
  LoadBalancerTypeDeprecated: { object: 'Service', type: 'Warning', summary: "Hetzner has deprecated the balancer's type." },
  LoadBalancerReplaced: { object: 'Service', type: 'Warning', summary: 'The balancer was deleted outside the cluster and has been created again.' },
  AdoptionRecordLost: { object: 'Service', type: 'Warning', summary: 'It is no longer known what was changed on an adopted balancer.' },
  ProviderIDSet: { object: 'Node', type: 'Normal', summary: "The Node's empty provider ID was set." },
  ProviderIDNotSet: { object: 'Node', type: 'Warning', summary: "A server matches the Node, but a provider ID could be wrong or get the Node deleted." },
  ProviderIDShared: { object: 'Node', type: 'Warning', summary: 'Another Node has the same provider ID.' },
  RobotNameDiffers: { object: 'Node', type: 'Warning', summary: "The Node's name is not that of its Robot server, so HCCM does not initialise it and may delete it." },
  NodeUnidentified: { object: 'Node', type: 'Warning', summary: 'No server, or more than one, is known for the Node.' },
} as const satisfies Record<string, EventReasonInfo>;

export type ConditionReason = keyof typeof CONDITION_REASONS;
export type HealthReason = keyof typeof HEALTH_REASONS;
export type ProgressReason = keyof typeof PROGRESS_REASONS;
export type EventReason = keyof typeof EVENT_REASONS;

export interface DesiredCondition {
  readonly type: string;
  readonly status: 'True' | 'False' | 'Unknown';
  readonly reason: ConditionReason | HealthReason | ProgressReason;
  readonly message: string;
}
