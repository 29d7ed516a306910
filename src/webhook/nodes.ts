import type { Operation } from 'fast-json-patch';
import type { Logger } from 'pino';
import { IGNORE_LABEL } from '../core/api/names.ts';
import { type ClusterNode, type RawNode, transformNode } from '../core/api/node.ts';
import { parseProviderId } from '../core/api/provider-id.ts';
import { type Identity, identifyNode } from '../core/nodes/identify.ts';
import { quote, shorten } from '../core/text.ts';
import type { CloudClient } from '../hetzner/client.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { type CloudCache, ROBOT_MAX_AGE_MS } from '../state/cloud-cache.ts';
import { type AdmissionRequest, type AdmissionResponse, ALLOWED, type Handler } from './admission-review.ts';

/** The API server gives this webhook 3 s. */
const DEADLINE_MS = 2500;
const RESERVED_REQUESTS = 10;
/** The inventory reads the server list at most once a second, so Nodes that arrive within one pay once. */
const SHARED_READ_MS = 1000;
/** Two minutes of Nodes joining without a pause, and after that a tenth of the project's hourly budget. */
const READS = { burst: 120, refillMs: 10_000 };
const LONGEST_NAME = 253;

export type NodeHandler = Handler<RawNode>;

export interface NodeHandlerOptions {
  /** Unset without a token. */
  readonly cloudCache?: CloudCache;
  /** False while the token's file has yet to appear. */
  readonly hasToken?: () => boolean;
  readonly budget?: CloudClient['budget'];
  readonly tokenBucket?: TokenBucket;
  readonly log: Logger;
}

function needsId({ object, oldObject, subResource }: AdmissionRequest<RawNode>): boolean {
  if (subResource || object.metadata?.labels?.[IGNORE_LABEL] === 'true') return false;
  const { kind } = parseProviderId(object.spec?.providerID ?? '');
  if (oldObject === undefined) return kind === 'empty' || kind === 'foreign';
  // A stored ID is immutable: rewriting it would fail every update of this Node.
  return !oldObject.spec?.providerID && kind === 'foreign';
}

async function identifyNow(node: ClusterNode, cloudCache: CloudCache): Promise<Identity> {
  const arrival = performance.now();
  const deadline = AbortSignal.timeout(DEADLINE_MS);
  // Robot allows 200 requests an hour, which Cloud Nodes must not use up.
  const robotList = cloudCache.robotServers?.current;
  if (robotList && arrival - robotList.startedAt < ROBOT_MAX_AGE_MS) {
    const identity = identifyNode(node, await cloudCache.serverIndexAfter(arrival, deadline, { robot: 'cached' }));
    if (identity.outcome === 'found' && identity.server.kind === 'cloud') return identity;
  }
  return identifyNode(node, await cloudCache.serverIndexAfter(arrival, deadline));
}

function leftAlone(node: ClusterNode, reason: string, ...remedy: string[]): AdmissionResponse {
  // Apart, since a warning holds 256 characters.
  return {
    allowed: true,
    warnings: [`hcloud-warden set no provider ID on Node ${quote(node.name)}: ${reason}`, ...remedy],
  };
}

function setProviderId(object: RawNode, providerID: string): Operation {
  // An empty spec may be one that the envelope filled in, and a patch cannot add to what is not there.
  return Object.keys(object.spec ?? {}).length === 0
    ? { op: 'add', path: '/spec', value: { providerID } }
    : { op: 'add', path: '/spec/providerID', value: providerID };
}

/** Gives a joining Node its provider ID. It never denies. */
export function nodeHandler({
  cloudCache,
  hasToken = () => true,
  budget,
  tokenBucket = new TokenBucket(READS),
  log,
}: NodeHandlerOptions): NodeHandler {
  if (cloudCache === undefined) return () => ALLOWED;
  let paidUntil = Number.NEGATIVE_INFINITY;

  function whyNotRead(): string | undefined {
    if ((budget?.remaining ?? RESERVED_REQUESTS) < RESERVED_REQUESTS) {
      return "the project's budget of Hetzner requests is nearly spent.";
    }
    if (performance.now() < paidUntil) return undefined;
    if (!tokenBucket.take()) return 'too many Nodes have been looked up lately.';
    paidUntil = performance.now() + SHARED_READ_MS;
    return undefined;
  }

  function decide(request: AdmissionRequest<RawNode>, node: ClusterNode, identity: Identity): AdmissionResponse {
    if (identity.outcome !== 'found') return leftAlone(node, `${identity.reason}.`, identity.remedy);
    const { providerId, evidence, note } = identity;
    if (providerId === undefined) return leftAlone(node, `${note}.`);
    const { uid, dryRun } = request;
    log.info({ uid, dryRun, node: shorten(node.name, LONGEST_NAME), providerId, evidence }, 'Set a provider ID');
    return { allowed: true, patch: [setProviderId(request.object, providerId)] };
  }

  return (request) => {
    if (!needsId(request) || !hasToken()) return ALLOWED;
    const node = transformNode(request.object);
    const blocker = whyNotRead();
    if (blocker !== undefined) return leftAlone(node, blocker);
    return identifyNow(node, cloudCache).then((identity) => decide(request, node, identity));
  };
}
