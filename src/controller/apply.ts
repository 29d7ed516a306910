import type { Logger } from 'pino';
import type { Balancer } from '../core/api/hetzner.ts';
import type { Service } from '../core/api/service.ts';
import { isPrivateTarget } from '../core/api/targets.ts';
import type { Plan } from '../core/plan/plan.ts';
import {
  type BalancerStep,
  type CertificateStep,
  describeStep,
  isCertificateStep,
  isKubernetesStep,
  type Step,
} from '../core/plan/steps.ts';
import { HetznerError } from '../hetzner/errors.ts';
import type { CloudWriter } from '../hetzner/writer.ts';
import type { CloudCache } from '../state/cloud-cache.ts';
import type { KubeWriter } from './kube-writer.ts';
import type { RetryState } from './retries.ts';
import { TargetDrain } from './target-drain.ts';

export interface Writers {
  readonly cloud: CloudWriter;
  readonly kube: KubeWriter;
  readonly cloudCache: CloudCache;
  readonly signal: AbortSignal;
}

type StepOf<Kind extends Step['kind']> = Extract<Step, { kind: Kind }>;

/** Carries out one plan. A refusal is noted for the next plan and ends this one; any other failure is thrown. */
export class StepApplier {
  /** The steps that succeeded. */
  readonly applied: Step[] = [];
  readonly #writers: Writers;
  readonly #retries: RetryState;
  readonly #log: Logger;
  #balancer: Balancer | undefined;
  #drain: TargetDrain | undefined;
  #detached: StepOf<'detach-network'> | undefined;

  constructor(writers: Writers, retries: RetryState, log: Logger) {
    this.#writers = writers;
    this.#retries = retries;
    this.#log = log;
  }

  /** False when Hetzner refused something. */
  async run(service: Service, { balancer, steps }: Plan): Promise<boolean> {
    this.#balancer = balancer;
    let isWhole = true;
    for (const step of steps) {
      // One bad Node never stops the others, but nothing is removed on the strength of a target that was refused.
      if (!isWhole && step.kind !== 'add-target') break;
      try {
        await this.#perform(service, step);
        this.applied.push(step);
        this.#log.info({ balancer: this.#balancer?.id }, `Done: ${describeStep(step)}`);
      } catch (error) {
        if (!(error instanceof HetznerError)) throw error;
        const isRejection = this.#isRejection(step, error);
        // Whatever its cause, a failure that cost traffic must not be repeated at the pace of an ordinary retry.
        const interrupted =
          step.kind === 'convert-target' || (step.kind === 'attach-network' && this.#detached !== undefined);
        if (isRejection || interrupted) this.#retries.reject(step, error.message, interrupted);
        if (!isRejection) throw error;
        this.#log.warn(
          { code: error.code, correlationId: error.correlationId },
          `Refused: ${describeStep(step)}. ${error.message}`,
        );
        if (step.kind !== 'add-target') return false;
        isWhole = false;
      }
    }
    return isWhole;
  }

  /** A server error that comes back for one target may be that target's fault, and must not hold up the others. */
  #isRejection(step: Step, { kind, status }: HetznerError): boolean {
    return kind === 'refused' || (step.kind === 'add-target' && status >= 500 && this.#retries.isFailing);
  }

  async #perform(service: Service, step: Step): Promise<void> {
    if (isKubernetesStep(step)) await this.#writers.kube.apply(service, step);
    else if (isCertificateStep(step)) await this.#writeCertificate(step);
    else if (step.kind === 'create-balancer') this.#balancer = await this.#writers.cloud.createBalancer(step.balancer);
    else if (this.#balancer) await this.#writeBalancer(this.#balancer, step);
    else throw new Error(`The plan has no balancer on which to ${describeStep(step)}`);
  }

  async #writeCertificate(step: CertificateStep): Promise<unknown> {
    const { cloud } = this.#writers;
    switch (step.kind) {
      case 'create-certificate':
        this.#retries.noteCertificateAttempt();
        return cloud.createManagedCertificate(step.certificate);
      case 'retry-certificate':
        this.#retries.noteCertificateAttempt();
        return cloud.retryCertificate(step.id);
      case 'update-certificate':
        return cloud.updateCertificate(step.id, step.after);
      case 'delete-certificate':
        return cloud.deleteCertificate(step.id);
    }
  }

  async #writeBalancer(balancer: Balancer, step: Exclude<BalancerStep, { kind: 'create-balancer' }>): Promise<void> {
    const { cloud } = this.#writers;
    const { id } = balancer;
    switch (step.kind) {
      case 'delete-balancer':
        return cloud.deleteBalancer(id);
      case 'update-balancer':
        return cloud.updateBalancer(
          id,
          step.after.name === step.before.name ? { labels: step.after.labels } : step.after,
        );
      case 'change-type':
        return cloud.act(id, 'change_type', { load_balancer_type: step.after.name });
      case 'change-algorithm':
        return cloud.act(id, 'change_algorithm', { type: step.after });
      case 'change-protection':
        return cloud.act(id, 'change_protection', { delete: step.enabled });
      case 'change-public-interface':
        return cloud.act(id, step.enabled ? 'enable_public_interface' : 'disable_public_interface', undefined);
      case 'change-rdns':
        return cloud.act(id, 'change_dns_ptr', {
          ip: await this.#publicAddress(balancer, step.family),
          dns_ptr: step.after,
        });
      case 'attach-network':
        return this.#attach(id, step);
      case 'detach-network':
        this.#detached = step;
        return cloud.act(id, 'detach_from_network', { network: step.network });
      case 'add-listener':
        return cloud.act(id, 'add_service', step.listener);
      case 'update-listener':
        return cloud.act(id, 'update_service', step.after);
      case 'delete-listener':
        return cloud.act(id, 'delete_service', { listen_port: step.listener.listen_port });
      case 'add-target':
        this.#drainOf(balancer).touch(step.target);
        return cloud.act(id, 'add_target', step.target);
      case 'remove-target':
        await this.#drainOf(balancer).awaitFor(step.target);
        this.#drainOf(balancer).touch(step.target);
        return cloud.act(id, 'remove_target', step.target);
      case 'convert-target':
        return this.#convert(balancer, step);
    }
  }

  async #attach(id: number, { network, ip, ipRange }: StepOf<'attach-network'>): Promise<void> {
    const { cloud } = this.#writers;
    try {
      await cloud.act(id, 'attach_to_network', { network, ip, ip_range: ipRange });
    } catch (error) {
      const left = this.#detached;
      if (left) await this.#restore(() => cloud.act(id, 'attach_to_network', { network: left.network, ip: left.ip }));
      throw error;
    }
  }

  async #convert(balancer: Balancer, { before, after }: StepOf<'convert-target'>): Promise<void> {
    const { cloud } = this.#writers;
    const drain = this.#drainOf(balancer);
    const failing = await drain.awaitFor(before);
    if (failing.some((target) => isPrivateTarget(target) === isPrivateTarget(after))) {
      const message = 'the converted targets fail their health checks, so the last healthy one is left as it is';
      throw new HetznerError(message, { code: 'targets_unhealthy', kind: 'refused' });
    }
    drain.touch(before);
    await cloud.act(balancer.id, 'remove_target', before);
    try {
      await cloud.act(balancer.id, 'add_target', after);
    } catch (error) {
      await this.#restore(() => cloud.act(balancer.id, 'add_target', before));
      throw error;
    }
  }

  /** The first failure is the one to report. If this fails too, the next plan starts from what is there. */
  async #restore(undo: () => Promise<void>): Promise<void> {
    await undo().catch((error: unknown) =>
      this.#log.warn({ err: error }, 'Cannot put back what a failed change removed'),
    );
  }

  #drainOf(balancer: Balancer): TargetDrain {
    this.#drain ??= new TargetDrain(balancer, () => this.#reread(balancer), this.#writers.signal);
    return this.#drain;
  }

  /** The reply to a creation may come before the addresses do. */
  async #publicAddress(balancer: Balancer, family: 'ipv4' | 'ipv6'): Promise<string> {
    const ip = balancer.public_net[family].ip ?? (await this.#reread(balancer))?.public_net[family].ip;
    if (!ip)
      throw new HetznerError(`the balancer has no public ${family} address`, { code: 'no_address', kind: 'refused' });
    return ip;
  }

  async #reread({ id }: Balancer): Promise<Balancer | undefined> {
    const { cloudCache, signal } = this.#writers;
    return (await cloudCache.balancers.readAfter(performance.now(), signal)).find((balancer) => balancer.id === id);
  }
}
