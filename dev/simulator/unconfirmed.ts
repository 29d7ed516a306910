/** What Hetzner does not document about health checks, connections, certificates and the rate limit. The product must work under every setting. */
export interface Unconfirmed {
  /** Whether the check of a listener with the PROXY protocol starts with the header: on any port, or only on the destination port. */
  proxyHeaderOnChecks: 'never' | 'destination-port' | 'always';
  /** Until its checks decide, a target is unknown and idle, unknown and in use, or reported as healthy and in use. */
  beforeFirstVerdict: 'no-traffic' | 'traffic' | 'healthy';
  /** An unknown target turns healthy only after `retries` passed checks, instead of after one. */
  firstPassNeedsRetries: boolean;
  /** Removing a target cuts the connections that are open to it. */
  removalCutsConnections: boolean;
  /** `update_service` makes the listener's targets start again with no verdict. */
  updateResetsHealth: boolean;
  /** A connection that a target refuses or ignores is tried on the other targets. */
  retriesFailedConnect: boolean;
  /** How much later than the balancer the API learns of a verdict. `healthCheckScale` applies. */
  healthLagSeconds: number;
  /** A public server target is listed twice, by its IPv4 and by its IPv6 address. */
  listsServersTwice: boolean;
  /** An unhealthy target has no `detail` and no `http_status_code`. */
  omitsHealthDetail: boolean;
  /** A check whose timeout is longer than its interval is refused. */
  refusesTimeoutAboveInterval: boolean;
  /** A staging, failed or uploaded certificate blocks a managed one for the same domains, as any other managed one does. */
  everyCertificateIsUnique: boolean;
  /** An upload is refused if the project has a certificate with the same fingerprint, whatever its name and chain. */
  refusesRepeatedUpload: boolean;
  /** An upload is refused if its key is not RSA. */
  uploadsNeedRsa: boolean;
  /** Paths under `actions`, writes included, have a second budget of twice the size. A reply describes only its own. */
  actionsHaveOwnBudget: boolean;
}

export const DEFAULT_BEHAVIOUR: Unconfirmed = {
  proxyHeaderOnChecks: 'never',
  beforeFirstVerdict: 'no-traffic',
  firstPassNeedsRetries: false,
  removalCutsConnections: false,
  updateResetsHealth: false,
  retriesFailedConnect: false,
  healthLagSeconds: 0,
  listsServersTwice: false,
  omitsHealthDetail: false,
  refusesTimeoutAboveInterval: true,
  everyCertificateIsUnique: false,
  refusesRepeatedUpload: true,
  uploadsNeedRsa: false,
  actionsHaveOwnBudget: false,
};

/** Every switch the other way. */
export const OPPOSITE_BEHAVIOUR: Unconfirmed = {
  proxyHeaderOnChecks: 'always',
  beforeFirstVerdict: 'traffic',
  firstPassNeedsRetries: true,
  removalCutsConnections: true,
  updateResetsHealth: true,
  retriesFailedConnect: true,
  healthLagSeconds: 3,
  listsServersTwice: true,
  omitsHealthDetail: true,
  refusesTimeoutAboveInterval: false,
  everyCertificateIsUnique: true,
  refusesRepeatedUpload: false,
  uploadsNeedRsa: true,
  actionsHaveOwnBudget: true,
};
