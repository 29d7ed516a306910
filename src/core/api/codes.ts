import { type CodeInfo, type Finding, findingsOf } from './findings.ts';

/** The findings that come from parsing the annotations. */
const ANNOTATION_CODES = {
  'invalid-value': { severity: 'error', summary: 'A value has the wrong type or is out of range.' },
  'unknown-annotation': { severity: 'warning', summary: 'A key is unknown, or its prefix is misspelt.' },
  'unknown-port': { severity: 'warning', summary: 'An override names a TCP port that the Service lacks.' },
} as const;

export const annotationFinding = findingsOf(ANNOTATION_CODES);

/** The findings that need no Node and no other Service. */
// biome-ignore format: one code to a row
export const ADMISSION_CODES = {
  ...ANNOTATION_CODES,
  'read-only-annotation': { severity: 'error', summary: '`id`, `ipv4` or `ipv6` is set, and nothing reads them.',
    needs: { balancers: 'keep' } },
  'missing-name': { severity: 'error', summary: 'The balancer has no `name`.' },
  'missing-location': { severity: 'error', summary: 'Neither `location` nor `network-zone` is set.',
    needs: { balancers: 'downgrade' } },
  'not-offered': { severity: 'error', summary: 'Hetzner has no such location, network zone or type.',
    needs: { catalogue: 'keep' } },
  'location-fixed': { severity: 'error', summary: 'The location or zone is not where the balancer is.',
    needs: { balancers: 'keep' } },
  'no-tcp-port': { severity: 'error', summary: 'The Service has no TCP port.' },
  'missing-node-port': { severity: 'error', summary: 'A port has no NodePort to forward to.' },
  'too-many-ports': { severity: 'error', summary: 'There are more ports than the type allows.',
    needs: { balancers: { keepIfSet: 'type' } } },
  'too-many-certificates': { severity: 'error', summary: 'There are more certificates than the type allows.',
    needs: { balancers: { keepIfSet: 'type' } } },
  'redirect-needs-https': { severity: 'error', summary: 'A redirect is set on no `https` port.' },
  'redirect-port-taken': { severity: 'error', summary: 'Port 80 is needed by a redirect and by something else.' },
  'missing-certificate': { severity: 'error', summary: 'An `https` port has no certificate.' },
  'missing-certificate-domains': { severity: 'error', summary: 'A managed certificate has no domains.' },
  'managed-certificates-differ': { severity: 'error', summary: 'Two ports ask for different managed certificates.' },
  'unknown-certificate': { severity: 'error', summary: 'The Hetzner project has no such certificate.',
    needs: { certificates: 'keep' } },
  'needs-private-targets': { severity: 'error', summary: 'The public network is off, but the targets are public.' },
  'needs-public-network': { severity: 'error', summary: 'The public network is off, but a Primary IP is set.' },
  'no-network': { severity: 'error', summary: 'Private targets are asked for, and no network is configured.',
    needs: { balancers: 'downgrade' } },
  'unknown-subnet': { severity: 'error', summary: "The network has no such subnet, or none in the balancer's zone.",
    needs: { network: 'keep', balancers: 'downgrade' } },
  'address-outside-subnet': { severity: 'error', summary: '`private-ipv4` lies outside the subnet or the network.',
    needs: { network: 'keep', balancers: { keepIfSet: 'private-subnet-ip-range' } } },
  'control-plane-not-allowed': { severity: 'error', summary: 'A control-plane Service has the wrong class or namespace, a selector, or `share-with`.' },
  'control-plane-port': { severity: 'error', summary: 'A control-plane Service has no usable API port, or a named `targetPort`.' },
  'control-plane-lockout': { severity: 'error', summary: 'The update would take the API listener away.' },
  'open-to-all': { severity: 'error', summary: 'The Service limits who can connect in a way that Hetzner ignores, and its balancer is public. This is the only error that can be accepted.',
    keepsRunning: true, needs: { balancers: 'keepInAdmission' } },
  'hccm-cannot-build': { severity: 'error', summary: 'HCCM runs this Service, and would buy a balancer that it cannot set up as asked.',
    keepsRunning: true, needs: { certificates: 'keep' } },
  'refused-by-policy': { severity: 'error', summary: 'The Service asks for more than the policy allows its namespace.',
    needs: { balancers: 'keepInAdmission', certificates: 'keep' } },
  'exceeds-policy': { severity: 'warning', summary: 'The Service already has more than the policy allows, and keeps it. This cannot be accepted.' },
  'policy-not-checked': { severity: 'warning', summary: "The policy needs the Service's namespace, its labels or a certificate's name, which is not known." },
  'name-not-filled': { severity: 'warning', summary: "The name template needs the cluster's name, which is unknown." },
  'unrecognised-value': { severity: 'warning', summary: 'A location, zone or type is not in the built-in list, and Hetzner was not asked.' },
  'unknown-code': { severity: 'warning', summary: '`hcloud-warden/accept` lists a code that no finding has.' },
  'no-effect': { severity: 'warning', summary: 'A key or field would be ignored.' },
  'unsupported-protocol': { severity: 'warning', summary: 'UDP and SCTP ports get no listener.' },
  'pod-protocol-differs': { severity: 'warning', summary: 'An `http` or `https` listener forwards to a port that seems to expect TLS, or not HTTP at all.' },
  'client-protocol-differs': { severity: 'warning', summary: '`https` covers port 80, or `http` covers port 443.' },
  'check-protocol-differs': { severity: 'warning', summary: 'A health check speaks TLS to a plain port, or plain HTTP to a port that seems not to speak it, or may bring the PROXY header to kube-proxy.' },
  'check-port-not-on-node': { severity: 'warning', summary: '`health-check-port` is a port of the pods or of the Service, and not of the Node.' },
  'check-always-passes': { severity: 'warning', summary: "A TCP check is aimed at one of kube-proxy's health ports, which are open on every Node." },
  'removal-changes-traffic': { severity: 'warning', summary: 'Removing a key changes what a live balancer does.' },
  'change-drops-requests': { severity: 'warning', summary: 'A live Service goes from `Cluster` to `Local`, or gains the PROXY protocol.' },
  'graceful-undone': { severity: 'warning', summary: 'A slow health check or a label selector target defeats `hcloud-warden/graceful`.' },
  'default-restored': { severity: 'warning', summary: 'A removed key is put back, because it was filled in as a default or keeps the balancer private.' },
  'setting-stays': { severity: 'warning', summary: 'A key is removed, and the balancer keeps the place, size or address that the key gave it.' },
  'hccm-ignores-change': { severity: 'warning', summary: 'HCCM runs this balancer and will not carry the change out.' },
  'hccm-may-fail': { severity: 'warning', summary: 'HCCM sends something that Hetzner may refuse. Only the simulator is known to.' },
  'hccm-location-unknown': { severity: 'warning', summary: "The Service has no location, and HCCM's default for it cannot be read." },
  'timeout-above-interval': { severity: 'warning', summary: "A health check's timeout is cut to its interval." },
  'no-address': { severity: 'warning', summary: 'The Service would publish no address.' },
  'endpoints-without-selector': { severity: 'warning', summary: '`targets: endpoints` is set on a Service with no selector.' },
  'private-address-change': { severity: 'warning', summary: "A new `private-ipv4` interrupts private traffic, and so does a change of `use-private-ip` for a balancer's only target." },
  'primary-ip-fixed': { severity: 'warning', summary: 'Primary IPs are read at creation only.' },
} as const satisfies Record<string, CodeInfo>;

export const finding = findingsOf(ADMISSION_CODES);

/** The findings that need a cluster: other Services, Nodes, or who owns a balancer. */
// biome-ignore format: one code to a row
export const CLUSTER_CODES = {
  'name-held': { severity: 'error', summary: 'Another Service, namespace or cluster holds the balancer of this name.',
    needs: { balancers: 'keepInAdmission' } },
  'name-held-by-leaver': { severity: 'warning', summary: 'The Service that holds this name is still being removed.' },
  'waits-for-holder': { severity: 'warning', summary: 'The Service is a guest of a balancer whose holder has yet to come back.' },
  'replaces-other-balancer': { severity: 'error', summary: 'The Service would buy a balancer, while the Service that it replaces has another.',
    needs: { balancers: 'downgrade' } },
  'listener-in-use': { severity: 'error', summary: 'A balancer made elsewhere already listens on this port, and its owner has not consented.',
    needs: { balancers: 'keep' } },
  'adoption-needs-consent': { severity: 'error', summary: 'A balancer made elsewhere has listeners of its own, and its owner has not consented.',
    keepsRunning: true, needs: { balancers: 'keep' } },
  'two-controllers': { severity: 'error', summary: 'hcloud-warden runs this Service, and another controller takes every Service with no class too.',
    keepsRunning: true },
  'location-unreachable': { severity: 'error', summary: "Every Node is in another network zone than a new balancer would be.",
    needs: { servers: 'keep', balancers: 'downgrade' } },
  'interface-not-ours': { severity: 'error', summary: "Turning an adopted balancer's public interface on or off would affect its owner's listeners.",
    needs: { balancers: 'keep' } },
  'adoption-record-unreadable': { severity: 'error', summary: 'The record of what was added to an adopted balancer is damaged or from a later release.',
    needs: { balancers: 'keep' } },
  'sharing-not-allowed': { severity: 'error', summary: "The holder's `share-with` does not list this namespace.",
    needs: { balancers: 'keep' } },
  'shared-port-clash': { severity: 'error', summary: 'Another Service uses this port on the shared balancer.',
    needs: { balancers: 'keep' } },
  'shared-balancer-full': { severity: 'error', summary: 'The shared balancer would have more ports or certificates than its type allows.',
    needs: { balancers: 'downgrade' } },
  'guest-setting-differs': { severity: 'error', summary: "A guest states a balancer-wide setting that is not the holder's.",
    needs: { balancers: 'downgrade' } },
  'control-plane-no-target': { severity: 'error', summary: 'No control-plane Node would be a target.' },
  'control-plane-cut-off': { severity: 'error', summary: 'The balancer serves the Kubernetes API today, and would lose that listener.',
    needs: { balancers: 'keep' } },
  'left-to-other': { severity: 'warning', summary: "The Service has Hetzner's annotations and no class, and another controller will take it." },
  'no-token': { severity: 'warning', summary: 'hcloud-warden has no Hetzner token, so it cannot create or change the balancer.' },
  'no-targets': { severity: 'warning', summary: 'No Node would be a target: all are excluded, or none is selected.' },
  'no-reachable-targets': { severity: 'warning', summary: 'No selected Node is a server that the balancer can reach.',
    needs: { servers: 'keep' } },
  'too-many-targets': { severity: 'warning', summary: 'More Nodes are eligible than the type holds.' },
  'adopts-balancer': { severity: 'warning', summary: 'The Service adopts an existing balancer, and what that changes.' },
  'twin-of-gone-cluster': { severity: 'warning', summary: 'The Service buys a balancer, and a cluster whose servers are all gone has left one for the same Service.' },
  'adopted-name-stays': { severity: 'warning', summary: 'An adopted balancer is not renamed.' },
  'tls-secret-forbidden': { severity: 'warning', summary: "`tls-secret` is set in a namespace whose Secrets hcloud-warden may not read." },
  'node-port-open': { severity: 'warning', summary: "The balancer is private, and its Nodes have public addresses and no Hetzner firewall.",
    needs: { servers: 'keep' } },
  'hccm-skips-nodes': { severity: 'warning', summary: 'HCCM runs this balancer and will skip Nodes for their provider ID.' },
  'hccm-imports-balancer': { severity: 'warning', summary: 'HCCM will remove the other targets and any listeners of this existing balancer, and delete it with the Service.',
    needs: { balancers: 'keep' } },
} as const satisfies Record<string, CodeInfo>;

export const clusterFinding = findingsOf(CLUSTER_CODES);

export const SERVICE_CODES: Readonly<Record<string, CodeInfo>> = { ...ADMISSION_CODES, ...CLUSTER_CODES };

export function keepsRunning({ code }: Finding): boolean {
  return SERVICE_CODES[code]?.keepsRunning === true;
}
