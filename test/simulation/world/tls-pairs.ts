import { tlsPair } from '../../../dev/sandbox/tls-secrets.ts';
import { onVirtualTime } from './clock.ts';

/** A certificate with its key for each domain, valid at the time when every script begins. */
export const tlsPairsFor = (...domains: string[]) =>
  onVirtualTime(0, async () => domains.map((domain) => tlsPair(domain)));
