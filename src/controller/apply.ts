import type { Logger } from 'pino';
import type { Balancer, NodeTarget } from '../core/api/hetzner.ts';
import { UNKNOWN_ID, uploadCertificate } from '../core/api/hetzner-writes.ts';
import type { Service } from '../core/api/service.ts';
import { targetKey } from '../core/api/targets.ts';
import type { Plan } from '../core/plan/builder/types.ts';
import { isRefusableRecord } from '../core/plan/records/write-ahead.ts';
import { recordChange } from '../core/plan/steps/kubernetes.ts';
import type { Step, StepOf } from '../core/plan/steps/step.ts';
import { definitionOf, describeStep, describeWithChanges, isKubernetesStep } from '../core/plan/steps/table.ts';
import { errorMessage } from '../core/text.ts';
import { HetznerError, isUnanswered } from '../hetzner/errors.ts';
import type { CloudWriter } from '../hetzner/writer.ts';
import { hasStatus, KubeError } from '../kube/error.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { TlsSecretCache } from '../state/tls-secrets.ts';
import { type KubeWriter, ServiceChanged } from './kube-writer.ts';
import type { ApplyResult, Rejection } from './service-state.ts';

export interface ApplyContext {
  readonly cloud: CloudWriter;
  readonly kube: KubeWriter;
  readonly cloudCache: CloudCache;
  readonly tlsSecrets: TlsSecretCache;
  /** The namespace that hcloud-warden runs in. */
  readonly namespace: string;
  readonly signal: AbortSignal;
  readonly log: Logger;
}

interface ApplyOptions {
  /** Whether the Service's last reconcile failed. */
  readonly isRetry: boolean;
  /** Whether the rest of the plan must be made again, since something more urgent may have come up. */
  readonly isOutdated?: () => boolean;
}

/** Sends the plan's steps in order, up to the first failure. */
export async function applySteps(
  service: Service,
  plan: Plan,
  { isRetry, isOutdated }: ApplyOptions,
  context: ApplyContext,
): Promise<ApplyResult> {
  const sender = new StepSender(service, plan.balancer, context);
  const applied: Step[] = [];
  const rejected: Rejection[] = [];
  for (const step of plan.steps) {
    // After Hetzner rejects a new target, the new targets that follow it are still added. A step of any other kind may
    // depend on the rejected target, so the loop stops there.
    if (rejected.length > 0 && step.kind !== 'add-target') break;
    // The next round plans the rest on a new list. A network that was detached cannot wait for that, and neither can the
    // targets that it dropped.
    const mayStop = !sender.detached && !applied.every(isKubernetesStep);
    if (mayStop && (context.cloud.isPlanTooOld || isOutdated?.())) break;
    try {
      await sender.perform(step);
      applied.push(step);
      context.log.info({ balancer: sender.balancer?.id }, `Done: ${describeWithChanges(step, service)}`);
    } catch (error) {
      // A rollback does not wait for its record, whatever keeps that from being written. An older API server refuses
      // `PreferSameNode`, and the Service works without.
      const isOptional = step.kind === 'record-rollback' || step.kind === 'set-traffic-distribution';
      const isRefusedRecord = isRefusableRecord(step) && hasStatus(error, 400, 403, 413, 422);
      if ((isOptional && error instanceof KubeError) || isRefusedRecord) {
        rejected.push({ step, message: errorMessage(error), interruptedTraffic: false });
        break;
      }
      if (!(error instanceof HetznerError)) return { applied, rejected, failure: { step, error } };
      // A 5xx that keeps coming back for a new target may be that target's fault, so it counts as a rejection.
      const isRejected = error.kind === 'refused' || (step.kind === 'add-target' && error.status >= 500 && isRetry);
      const interruptedTraffic =
        step.kind === 'convert-target' || (step.kind === 'attach-network' && sender.detached !== undefined);
      // A step whose failure interrupted traffic is postponed like a rejected step, whatever the cause of the failure,
      // because each retry would interrupt traffic again.
      // So is a setting that keeps failing, or it would hold up the targets and rollbacks that come after it.
      const isInTheWay = definitionOf(step).resource === 'setting' && error.status >= 500 && isRetry;
      if (isRejected || interruptedTraffic || isInTheWay)
        rejected.push({ step, message: error.message, interruptedTraffic });
      if (!isRejected) return { applied, rejected, failure: { step, error } };
      const { code, correlationId, message } = error;
      context.log.warn({ code, correlationId }, `Refused: ${describeStep(step)}. ${message}`);
      if (step.kind !== 'add-target') break;
    }
  }
  return { applied, rejected };
}

/** Sends the steps of one plan, and keeps what a later step needs to know about the earlier ones. */
class StepSender {
  balancer: Balancer | undefined;
  detached: StepOf<'detach-network'> | undefined;
  readonly #service: Service;
  readonly #context: ApplyContext;

  constructor(service: Service, balancer: Balancer | undefined, context: ApplyContext) {
    this.balancer = balancer;
    this.#service = service;
    this.#context = context;
  }

  /** Only a step that reads a reply or rolls back has a case here. Any other is sent as the table of steps says. */
  async perform(step: Step): Promise<void> {
    switch (step.kind) {
      case 'create-balancer':
        this.balancer = await this.#context.cloud.createBalancer(step.balancer);
        return;
      case 'upload-certificate':
        return this.#upload(step);
      case 'change-rdns':
        await this.#ensurePublicAddress(step);
        return this.#send(step);
      case 'detach-network':
        this.detached = step;
        return this.#send(step);
      case 'attach-network': {
        const old = this.detached;
        return this.#sendOrRollBack(step, old && { kind: 'attach-network', network: old.network, ip: old.ip });
      }
      case 'convert-target': {
        const add = (target: NodeTarget): Step => ({ kind: 'add-target', node: step.node, target });
        await this.#send({ kind: 'remove-target', target: step.before });
        return this.#sendOrRollBack(add(step.after), add(step.before));
      }
      default:
        return this.#send(step);
    }
  }

  async #send(step: Step): Promise<void> {
    const { cloud, kube, namespace } = this.#context;
    const service = this.#service;
    for (const request of definitionOf(step).requests(step, { service, balancer: this.balancer, namespace })) {
      if (request.api === 'kubernetes') await kube.send(service, request);
      else if (request.path.includes(UNKNOWN_ID)) throw noBalancerFor(step);
      else await cloud.send(request);
    }
  }

  /**
   * Sends the step, and sends `rollback` if the step fails. If the rollback fails too, the step's own error is still
   * the one thrown, and the next plan starts from the balancer as it was left.
   */
  async #sendOrRollBack(step: Step, rollback: Step | undefined): Promise<void> {
    try {
      await this.#send(step);
    } catch (error) {
      if (rollback) {
        await this.#send(rollback).catch((err: unknown) =>
          this.#context.log.warn({ err }, 'Cannot put back what a failed change removed'),
        );
      }
      throw error;
    }
  }

  /** This is the only place where a private key leaves the cache of Secrets. */
  async #upload({ secret, chainDigest, certificate }: StepOf<'upload-certificate'>): Promise<void> {
    const keyPair = this.#context.tlsSecrets.keyPairOf(this.#service.metadata.namespace, secret, chainDigest);
    // The Secret has changed since the plan was made, so the Service is planned again.
    if (!keyPair) throw new ServiceChanged();
    await this.#context.cloud.send(uploadCertificate(certificate, keyPair));
  }

  /** Hetzner's reply to a creation may come before the balancer has its addresses, so they may have to be read. */
  async #ensurePublicAddress(step: StepOf<'change-rdns'>): Promise<void> {
    const { balancer } = this;
    if (!balancer) throw noBalancerFor(step);
    if (balancer.public_net[step.family].ip) return;
    const { cloudCache, signal } = this.#context;
    const balancers = await cloudCache.balancers.readAfter(performance.now(), signal);
    const fresh = balancers.find(({ id }) => id === balancer.id);
    if (!fresh?.public_net[step.family].ip) {
      const message = `the balancer has no public ${step.family} address`;
      throw new HetznerError(message, { code: 'no_address', kind: 'refused' });
    }
    this.balancer = { ...balancer, public_net: fresh.public_net };
  }
}

function noBalancerFor(step: Step): Error {
  return new Error(`The plan has no balancer on which to ${describeStep(step)}`);
}

/** A create that Hetzner has refused, or that was never sent, will make no balancer, so no cleanup need wait for it. */
export async function withdrawRefusedCreate(
  { steps }: Plan,
  { applied, failure }: ApplyResult,
  kube: KubeWriter,
): Promise<void> {
  const create = steps.find(({ kind }) => kind === 'create-balancer');
  const recorded = applied.find((step) => step.kind === 'record-create');
  if (!create || !recorded || applied.includes(create) || (failure?.step === create && isUnanswered(failure.error)))
    return;
  await kube.writeRecords(Object.fromEntries([recordChange({ ...recorded, unanswered: recorded.unanswered - 1 })]));
}

/**
 * Returns the first write to Hetzner that the plan asks for although this reconcile has already made it. A write may
 * rightly be due again once a later one has undone it, as when a pod, a Node or the balancer's name changes twice.
 */
export function repeatedStep({ steps }: Plan, applied: readonly Step[]): Step | undefined {
  const lastWrites = new Map(applied.filter((step) => !isKubernetesStep(step)).map((step) => [subjectOf(step), step]));
  return steps.find((step) => JSON.stringify(lastWrites.get(subjectOf(step))) === JSON.stringify(step));
}

function subjectOf(step: Step): string {
  if (step.kind === 'update-balancer') return step.kind;
  return step.kind === 'add-target' || step.kind === 'remove-target' ? targetKey(step.target) : JSON.stringify(step);
}
