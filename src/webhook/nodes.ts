import type { Operation } from 'fast-json-patch';
import type { Logger } from 'pino';
import { IGNORE_LABEL, REPLACED_ID_ANNOTATION } from '../core/api/names.ts';
import { type ClusterNode, type RawNode, transformNode } from '../core/api/node.ts';
import { parseProviderId } from '../core/api/provider-id.ts';
import { type Identity, identifyNode, identifyNodes } from '../core/nodes/identify.ts';
import type { ServerIndex } from '../core/nodes/servers.ts';
import { robotIdFormOf } from '../core/snapshot/hccm.ts';
import { quote, shorten } from '../core/text.ts';
import { TokenBucket } from '../runtime/token-bucket.ts';
import { type CloudCache, ROBOT_MAX_AGE_MS } from '../state/cloud-cache.ts';
import type { ClusterCache } from '../state/cluster-cache.ts';
import type { AdmissionRequest } from './admission-review.ts';
import type { Handler } from './handler.ts';
import { type AdmissionResponse, ALLOWED, allowWithWarnings } from './response.ts';

/** The API server gives this webhook 3 s. */
const DEADLINE_MS = 2500;
/**
 * The cache reads the server list at most once a second, so Nodes that arrive within a second share one read, and take
 * only one token from the token bucket.
 */
const SHARED_READ_MS = 1000;
/** This lets Nodes join for two minutes without a pause, and after that spends a tenth of the hourly request budget. */
const READ_LIMIT = { burst: 120, refillMs: 10_000 };
const MAX_NAME_LENGTH = 253;
/** A provider ID has no limit, but the API server refuses a Node whose annotations are too large. */
const MAX_RECORDED_LENGTH = 1024;

interface NodeHandlerOptions {
  /** There is no Hetzner cache when no token is configured, or when no provider ID is to be written. */
  readonly cloudCache?: CloudCache;
  /** There is no cluster cache under --standalone. */
  readonly clusterCache?: ClusterCache;
  /** Returns false while the token's file has yet to appear. */
  readonly hasToken?: () => boolean;
  readonly tokenBucket?: TokenBucket;
  readonly log: Logger;
}

/** By this time an admitted Node has reached the cache, or the API server has refused it. */
const REMEMBER_MS = 10_000;

/** The Node webhook, which gives a joining Node its provider ID. It never denies a Node. */
export function nodeHandler(options: NodeHandlerOptions): Handler<RawNode> {
  const { cloudCache, clusterCache, hasToken = () => true, tokenBucket = new TokenBucket(READ_LIMIT), log } = options;
  if (cloudCache === undefined) return () => ALLOWED;
  const joining = new JoiningNodes(clusterCache);
  let sharedReadUntil = Number.NEGATIVE_INFINITY;

  function lookupBlocker(): string | undefined {
    if (clusterCache?.synced === false) return 'the other Nodes have not been read yet.';
    if (performance.now() < sharedReadUntil) return undefined;
    if (!tokenBucket.take(performance.now())) return 'too many Nodes have registered in a short time.';
    sharedReadUntil = performance.now() + SHARED_READ_MS;
    return undefined;
  }

  function decide(request: AdmissionRequest<RawNode>, node: ClusterNode, index: ServerIndex): AdmissionResponse {
    const identity = joining.identify(node, index);
    if (identity.outcome !== 'found') return allowWithoutId(node, `${identity.reason}.`, identity.remedy);
    const { providerId, evidence, note } = identity;
    if (providerId === undefined) return allowWithoutId(node, `${note}.`);
    const { uid, dryRun } = request;
    const fields = { uid, node: shorten(node.name, MAX_NAME_LENGTH), providerId, evidence };
    // The API server may still refuse the Node, as it does each time that a restarted kubelet registers it again.
    log.debug({ ...fields, dryRun }, 'Proposed a provider ID');
    if (!dryRun) joining.noteAdmitted(node, providerId, () => log.info(fields, 'Set a provider ID'));
    return { allowed: true, patch: [setProviderId(request.object, providerId), ...recordReplacedId(request.object)] };
  }

  return (request) => {
    if (!needsId(request) || !hasToken()) return ALLOWED;
    const node = transformNode(request.object);
    const blocker = lookupBlocker();
    if (blocker !== undefined) return allowWithoutId(node, blocker);
    return readServers(node, cloudCache).then((index) => decide(request, node, index));
  };
}

function needsId({ object, oldObject, subResource }: AdmissionRequest<RawNode>): boolean {
  if (subResource || object.metadata?.labels?.[IGNORE_LABEL] === 'true') return false;
  const { kind } = parseProviderId(object.spec?.providerID ?? '');
  if (oldObject === undefined) return kind === 'empty' || kind === 'foreign';
  // A stored provider ID is immutable, so rewriting it would fail every update of this Node.
  return !oldObject.spec?.providerID && kind === 'foreign';
}

async function readServers(node: ClusterNode, cloudCache: CloudCache): Promise<ServerIndex> {
  const arrival = performance.now();
  const deadline = AbortSignal.timeout(DEADLINE_MS);
  // Robot allows 200 requests an hour, which Cloud Nodes must not use up.
  const robotList = cloudCache.robotServers?.current;
  if (robotList && arrival - robotList.startedAt < ROBOT_MAX_AGE_MS) {
    const index = await cloudCache.serverIndexAfter(arrival, deadline, { robot: 'cached' });
    const identity = identifyNode(node, index);
    if (identity.outcome === 'found' && identity.server.kind === 'cloud') return index;
  }
  return cloudCache.serverIndexAfter(arrival, deadline);
}

function allowWithoutId(node: ClusterNode, reason: string, ...remedy: string[]): AdmissionResponse {
  // The remedy is a warning of its own, because each warning is cut to 256 characters.
  return allowWithWarnings([`hcloud-warden set no provider ID on Node ${quote(node.name)}: ${reason}`, ...remedy]);
}

function setProviderId(object: RawNode, providerID: string): Operation {
  // `requestFor` replaces a missing spec with an empty one, and a patch cannot add a field to a missing spec.
  return Object.keys(object.spec ?? {}).length === 0
    ? { op: 'add', path: '/spec', value: { providerID } }
    : { op: 'add', path: '/spec/providerID', value: providerID };
}

function recordReplacedId({ metadata, spec }: RawNode): Operation[] {
  if (!spec?.providerID) return [];
  const value = { ...metadata?.annotations, [REPLACED_ID_ANNOTATION]: shorten(spec.providerID, MAX_RECORDED_LENGTH) };
  return [{ op: 'add', path: '/metadata/annotations', value }];
}

/** Identifies a joining Node among the cluster's Nodes, and among those that were admitted too lately to be cached. */
class JoiningNodes {
  readonly #clusterCache: ClusterCache | undefined;
  readonly #admitted = new Map<string, { readonly node: ClusterNode; readonly at: number; onStored(): void }>();

  constructor(clusterCache: ClusterCache | undefined) {
    this.#clusterCache = clusterCache;
    // From its first event on, the cache knows the Node better, and also knows when it has been deleted.
    clusterCache?.on('node', (before, after) => {
      if (before?.providerId === after?.providerId) return;
      const name = (after ?? before)?.name ?? '';
      const admitted = this.#admitted.get(name);
      this.#admitted.delete(name);
      // A Node has no UID while it is created, so the change of a Node that existed is not taken for that creation.
      const isSameWrite = admitted?.node.uid === (before?.uid ?? '');
      if (isSameWrite && admitted.node.providerId === after?.providerId) admitted.onStored();
    });
  }

  identify(node: ClusterNode, index: ServerIndex): Identity {
    for (const [name, { at }] of this.#admitted) if (performance.now() - at > REMEMBER_MS) this.#admitted.delete(name);
    const admitted = Array.from(this.#admitted.values(), (entry) => entry.node);
    const cached = this.#clusterCache?.nodes.values() ?? [];
    const others = [...cached, ...admitted].filter(({ name }) => name !== node.name);
    const form = robotIdFormOf(this.#clusterCache?.hccmInstalls ?? []);
    return identifyNodes([...others, node], index, form).get(node) ?? identifyNode(node, index);
  }

  /** `onStored` is called if the watch shows that the API server has stored the Node with this ID. */
  noteAdmitted(node: ClusterNode, providerId: string, onStored: () => void): void {
    // With no cluster to watch, nothing would say that the Node was refused or deleted.
    if (!this.#clusterCache) return;
    this.#admitted.set(node.name, { node: { ...node, providerId }, at: performance.now(), onStored });
  }
}
