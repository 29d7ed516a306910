import { createHash } from 'node:crypto';
import type { Policy } from '../api/policy.ts';
import type { Service } from '../api/service.ts';
import { printable, quote } from '../text.ts';

const PLACEHOLDER = /\{(cluster|namespace|name)\}/g;
const MAX_NAME_LENGTH = 128;
const HASH_LENGTH = 8;

/** Returns why `text` cannot be a name template, if it cannot. The wording follows the setting's name and a colon. */
export function checkNameTemplate(text: string): string | undefined {
  if (text === '' || text !== text.trim() || text !== printable(text)) {
    return `${quote(text)} must be one line, not empty, with no space at either end`;
  }
  const [stray] = /\{\w*\}|[{}]/.exec(text.replace(PLACEHOLDER, '-')) ?? [];
  return stray && `${quote(stray)} is not one of {cluster}, {namespace} and {name}`;
}

export function lacksClusterName(policy: Policy): boolean {
  return policy.clusterName === undefined && policy.nameTemplate?.includes('{cluster}') === true;
}

/**
 * Fills in the name template. Returns undefined when there is no template or a placeholder has no value, because
 * unrelated Services would share a name that lacks a part.
 */
export function templatedName(service: Service, policy: Policy): string | undefined {
  const parts = { cluster: policy.clusterName, namespace: service.metadata.namespace, name: service.metadata.name };
  let complete = true;
  const name = policy.nameTemplate?.replace(PLACEHOLDER, (_, part: keyof typeof parts) => {
    complete &&= Boolean(parts[part]);
    return parts[part] ?? '';
  });
  if (name === undefined || !complete) return undefined;
  if (name.length <= MAX_NAME_LENGTH) return name;
  // The hash keeps apart names that differ only in the part that is cut.
  const hash = createHash('sha256').update(name).digest('hex').slice(0, HASH_LENGTH);
  return `${[...name].slice(0, MAX_NAME_LENGTH - HASH_LENGTH - 1).join('')}-${hash}`;
}

/** What HCCM calls the balancer of a Service that gives no name. */
export function hccmName(uid: string): string {
  return `a${uid.replaceAll('-', '')}`.slice(0, 32);
}
