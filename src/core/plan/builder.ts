import { isDeepStrictEqual } from 'node:util';
import type { Balancer, NodeTarget, Target } from '../api/hetzner.ts';
import type { StringMap } from '../api/service.ts';
import { isPrivateTarget, targetKey } from '../api/targets.ts';
import { describeStep, type RejectedSteps, rejectionKey, type Step } from './steps.ts';

/** Something that the Service asks for and will not get from this plan. */
export interface PlanProblem {
  /** The condition's reason, when the problem is `blocking`. */
  readonly reason: string;
  readonly message: string;
  /** The Service is not ready because of it. */
  readonly blocking: boolean;
}

/** What earlier passes learnt. The planner has no clock, so the controller says when something is due again. */
export interface RetryHistory {
  readonly rejections: RejectedSteps;
  readonly retriesCertificates: boolean;
}

export const NO_HISTORY: RetryHistory = { rejections: new Map(), retriesCertificates: false };

/** A plan being written, with the balancer as it will be after the steps so far. */
export class PlanBuilder {
  balancer: Balancer;
  readonly steps: Step[] = [];
  readonly problems: PlanProblem[] = [];
  readonly rejections: RejectedSteps;
  readonly retriesCertificates: boolean;

  constructor(balancer: Balancer, history: RetryHistory) {
    this.balancer = balancer;
    this.rejections = history.rejections;
    this.retriesCertificates = history.retriesCertificates;
  }

  rejectionOf(step: Step): string | undefined {
    return this.rejections.size === 0 ? undefined : this.rejections.get(rejectionKey(step));
  }

  /** Adds the step, unless Hetzner has just refused it: then it reports that, and returns false. */
  add(step: Step, blocking: boolean = false): boolean {
    const rejection = this.rejectionOf(step);
    if (rejection !== undefined) {
      this.report('HetznerRefused', `Hetzner refused to ${describeStep(step)}: ${rejection}`, blocking);
      return false;
    }
    this.steps.push(step);
    this.balancer = afterStep(step, this.balancer);
    return true;
  }

  /** False when the change is needed and was refused. */
  relabel(labels: StringMap, name: string = this.balancer.name): boolean {
    const before = { name: this.balancer.name, labels: this.balancer.labels };
    const after = { name, labels };
    return (
      isDeepStrictEqual(before, after) || this.add({ kind: 'update-balancer', before, after }, name === before.name)
    );
  }

  report(reason: string, message: string, blocking: boolean = false): void {
    if (!this.problems.some((problem) => problem.message === message))
      this.problems.push({ reason, message, blocking });
  }
}

function afterStep(step: Step, balancer: Balancer): Balancer {
  const { services, targets, public_net } = balancer;
  const without = (gone: NodeTarget): Target[] =>
    targets.filter((target) => target.type === 'label_selector' || targetKey(target) !== targetKey(gone));
  switch (step.kind) {
    case 'delete-balancer':
      return { ...balancer, services: [], targets: [] };
    case 'update-balancer':
      return { ...balancer, ...step.after };
    case 'change-type':
      return { ...balancer, load_balancer_type: step.after };
    case 'change-algorithm':
      return { ...balancer, algorithm: { type: step.after } };
    case 'change-protection':
      return { ...balancer, protection: { delete: step.enabled } };
    case 'change-public-interface':
      return { ...balancer, public_net: { ...public_net, enabled: step.enabled } };
    case 'change-rdns':
      return {
        ...balancer,
        public_net: { ...public_net, [step.family]: { ...public_net[step.family], dns_ptr: step.after } },
      };
    case 'attach-network':
      return { ...balancer, private_net: [{ network: step.network, ip: step.ip ?? '' }] };
    case 'detach-network':
      return { ...balancer, private_net: [], targets: targets.filter((target) => !isPrivateTarget(target)) };
    case 'add-listener':
      return { ...balancer, services: [...services, step.listener] };
    case 'update-listener':
      return {
        ...balancer,
        services: services.map((listener) => (listener.listen_port === step.after.listen_port ? step.after : listener)),
      };
    case 'delete-listener':
      return {
        ...balancer,
        services: services.filter((listener) => listener.listen_port !== step.listener.listen_port),
      };
    case 'add-target':
      return { ...balancer, targets: [...targets, step.target] };
    case 'remove-target':
      return { ...balancer, targets: without(step.target) };
    case 'convert-target':
      return { ...balancer, targets: [...without(step.before), step.after] };
    default:
      return balancer;
  }
}
