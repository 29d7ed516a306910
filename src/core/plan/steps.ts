import type { AdoptionRecord } from '../api/adoption-record.ts';
import type { BalancerType, Listener, NewBalancer, NewManagedCertificate, NodeTarget } from '../api/hetzner.ts';
import type { StringMap } from '../api/service.ts';
import { describeTarget } from '../api/targets.ts';
import { plural, quote } from '../text.ts';

export interface Naming {
  readonly name: string;
  readonly labels: StringMap;
}

interface BeforeAndAfter<Value> {
  readonly before: Value;
  readonly after: Value;
}

export type KubernetesStep =
  | { readonly kind: 'take-service'; readonly annotations: StringMap; readonly finalizers: readonly string[] }
  | { readonly kind: 'record-adoption'; readonly balancerId: number; readonly record: AdoptionRecord | undefined };

/** These act on the plan's balancer, which an earlier step of the same plan may have created. */
export type BalancerStep =
  | { readonly kind: 'create-balancer'; readonly balancer: NewBalancer }
  | { readonly kind: 'delete-balancer' }
  | ({ readonly kind: 'update-balancer' } & BeforeAndAfter<Naming>)
  | ({ readonly kind: 'change-type' } & BeforeAndAfter<BalancerType>)
  | ({ readonly kind: 'change-algorithm' } & BeforeAndAfter<string>)
  | { readonly kind: 'change-protection'; readonly enabled: boolean }
  | { readonly kind: 'change-public-interface'; readonly enabled: boolean }
  | ({ readonly kind: 'change-rdns'; readonly family: 'ipv4' | 'ipv6' } & BeforeAndAfter<string | null>)
  | { readonly kind: 'attach-network'; readonly network: number; readonly ip?: string; readonly ipRange?: string }
  | { readonly kind: 'detach-network'; readonly network: number; readonly ip: string; readonly dropsTargets: boolean }
  | { readonly kind: 'add-listener'; readonly listener: Listener }
  | ({ readonly kind: 'update-listener' } & BeforeAndAfter<Listener>)
  | { readonly kind: 'delete-listener'; readonly listener: Listener }
  | { readonly kind: 'add-target'; readonly node: string; readonly target: NodeTarget }
  | { readonly kind: 'remove-target'; readonly target: NodeTarget }
  /** Hetzner cannot update a target, so this removes it and adds it again. */
  | ({
      readonly kind: 'convert-target';
      readonly node: string;
      readonly isOnlyTarget: boolean;
    } & BeforeAndAfter<NodeTarget>);

export type CertificateStep =
  | { readonly kind: 'create-certificate'; readonly certificate: NewManagedCertificate }
  | ({ readonly kind: 'update-certificate'; readonly id: number } & BeforeAndAfter<Naming>)
  | { readonly kind: 'retry-certificate'; readonly id: number; readonly name: string }
  | { readonly kind: 'delete-certificate'; readonly id: number; readonly name: string };

export type Step = KubernetesStep | BalancerStep | CertificateStep;

/** Hetzner's answer to each step that it lately refused, by `refusalKey`. A plan goes round them. */
export type RejectedSteps = ReadonlyMap<string, string>;

export const CONVERSIONS = 'convert-target';

/** It holds the step's whole content, so a corrected Service is tried at once. One failed conversion stops them all. */
export function rejectionKey(step: Step): string {
  return step.kind === 'convert-target' ? CONVERSIONS : JSON.stringify(step);
}

export function isKubernetesStep(step: Step): step is KubernetesStep {
  return step.kind === 'take-service' || step.kind === 'record-adoption';
}

export function isCertificateStep(step: Step): step is CertificateStep {
  return step.kind.endsWith('-certificate');
}

/** One line in the imperative, for Events, logs and `plan`. */
export function describeStep(step: Step): string {
  switch (step.kind) {
    case 'take-service':
      return 'add our finalizer and defaults to the Service';
    case 'record-adoption':
      return `${step.record ? 'write' : 'remove'} the adoption record of balancer ${step.balancerId}`;
    case 'create-balancer': {
      const { name, load_balancer_type, location, network_zone, services = [], targets = [] } = step.balancer;
      const content = `${plural(services.length, 'listener')} and ${plural(targets.length, 'target')}`;
      return `create the balancer ${quote(name)} (${load_balancer_type} in ${location ?? network_zone}) with ${content}`;
    }
    case 'delete-balancer':
      return 'delete the balancer';
    case 'update-balancer':
      return step.before.name === step.after.name
        ? "change the balancer's labels"
        : `rename the balancer to ${quote(step.after.name)}`;
    case 'change-type':
      return `change the type from ${step.before.name} to ${step.after.name}`;
    case 'change-algorithm':
      return `change the algorithm to ${step.after}`;
    case 'change-protection':
      return `turn delete protection ${step.enabled ? 'on' : 'off'}`;
    case 'change-public-interface':
      return `turn the public interface ${step.enabled ? 'on' : 'off'}`;
    case 'change-rdns':
      return `set the ${step.family} reverse DNS record to ${step.after === null ? 'its default' : quote(step.after)}`;
    case 'attach-network':
      return `attach to network ${step.network}${step.ip ? ` as ${step.ip}` : ''}${step.ipRange ? ` in ${step.ipRange}` : ''}`;
    case 'detach-network':
      return `detach from network ${step.network}`;
    case 'add-listener':
      return `add the ${step.listener.protocol} listener ${step.listener.listen_port} -> ${step.listener.destination_port}`;
    case 'update-listener':
      return `update the listener on port ${step.after.listen_port}`;
    case 'delete-listener':
      return `delete the listener on port ${step.listener.listen_port}`;
    case 'add-target':
      return `add the target ${step.node}, ${describeTarget(step.target)}`;
    case 'remove-target':
      return `remove the target ${describeTarget(step.target)}`;
    case 'convert-target':
      return `convert the target ${step.node} to ${describeTarget(step.after)}`;
    case 'create-certificate':
      return `request the managed certificate ${quote(step.certificate.name, 128)}`;
    case 'update-certificate':
      return `update the name and labels of the certificate ${quote(step.after.name, 128)}`;
    case 'retry-certificate':
      return `retry issuing the certificate ${quote(step.name, 128)}`;
    case 'delete-certificate':
      return `delete the certificate ${quote(step.name, 128)}`;
  }
}
