type ProviderId =
  | { readonly kind: 'cloud'; readonly id: number }
  | { readonly kind: 'robot'; readonly number: number }
  | { readonly kind: 'empty' }
  /** `owner` needs this very ID. `number` is that of a Cloud server or of a Robot server, if the ID has one. */
  | { readonly kind: 'owned'; readonly owner: string; readonly number: number | undefined }
  | { readonly kind: 'foreign'; readonly weakEvidenceSuffices: boolean };

/** How Hetzner's cloud controller manager and Syself's begin the provider ID of a dedicated server. */
export const ROBOT_ID_PREFIXES = { hetzner: 'hrobot://', syself: 'hcloud://bm-' } as const;
export type RobotIdForm = keyof typeof ROBOT_ID_PREFIXES | 'unknown';

const HETZNER_ID = /^(hcloud:\/\/(?:bm-)?|hrobot:\/\/)(\d+)$/;
// IDs of these forms say nothing about where the Node runs. Any other foreign ID says that it is not at Hetzner.
const PLACEHOLDER_ID = /^(?:\d+$|k3s:\/\/|rke2:\/\/)/;
/** Cluster API and EKS find a machine's Node by an equal ID, and identw's controller stops at any other prefix. */
const OWNERS = [
  ['remote-machine://', 'k0smotron'],
  ['byoh://', "Cluster API's BYOH provider"],
  ['eks-hybrid://', 'EKS'],
  ['hetzner://', "identw's cloud controller manager"],
] as const;

export function parseProviderId(text: string): ProviderId {
  if (text === '') return { kind: 'empty' };
  const [, prefix, digits = ''] = HETZNER_ID.exec(text) ?? [];
  const id = parseHetznerId(digits);
  if (id !== undefined) return prefix === 'hcloud://' ? { kind: 'cloud', id } : { kind: 'robot', number: id };
  const [, owner] = OWNERS.find(([start]) => text.startsWith(start)) ?? [];
  if (owner) return { kind: 'owned', owner, number: parseHetznerId(text.replace('hetzner://', '')) };
  return { kind: 'foreign', weakEvidenceSuffices: PLACEHOLDER_ID.test(text) };
}

export function parseHetznerId(digits: string): number | undefined {
  const id = Number(digits);
  return /^\d+$/.test(digits) && Number.isSafeInteger(id) && id > 0 ? id : undefined;
}
