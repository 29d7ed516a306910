import type { AdoptionRecord } from '../../api/adoption-record.ts';
import type { BalancerType, Listener, NewBalancer, NewManagedCertificate, NodeTarget } from '../../api/hetzner.ts';
import type { BalancerRecord } from '../../api/records.ts';
import type { Ingress, StringMap } from '../../api/service.ts';

export interface Naming {
  readonly name: string;
  readonly labels: StringMap;
}

interface BeforeAndAfter<Value> {
  readonly before: Value;
  readonly after: Value;
}

/**
 * One change that a plan makes. The kinds appear in the JSON of `plan`, so their spelling is public. A step that does
 * not name its object acts on the plan's balancer, which an earlier step of the same plan may have created.
 *
 * To add a kind, add it here. The compiler then asks for its row in the table of steps.
 */
export type Step =
  | { readonly kind: 'take-service'; readonly annotations: StringMap; readonly finalizers: readonly string[] }
  | { readonly kind: 'set-ip-mode'; readonly ingress: readonly Ingress[] }
  | { readonly kind: 'set-traffic-distribution'; readonly value: string | null }
  | { readonly kind: 'set-cluster-policy' }
  | { readonly kind: 'record-rollback'; readonly serviceUid: string; readonly record: string | undefined }
  | { readonly kind: 'record-adoption'; readonly balancerId: number; readonly record: AdoptionRecord | undefined }
  | { readonly kind: 'record-balancer'; readonly balancerId: number; readonly record: BalancerRecord | undefined }
  | { readonly kind: 'record-create'; readonly serviceUid: string; readonly unanswered: number; readonly name?: string }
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
  | ({
      readonly kind: 'convert-target';
      readonly node: string;
      readonly isOnlyTarget: boolean;
    } & BeforeAndAfter<NodeTarget>)
  | { readonly kind: 'create-certificate'; readonly certificate: NewManagedCertificate }
  | {
      readonly kind: 'upload-certificate';
      /** The Secret's name. The controller takes the chain and the key from there, so that no plan holds them. */
      readonly secret: string;
      readonly chainDigest: string;
      readonly certificate: Naming;
    }
  | ({ readonly kind: 'update-certificate'; readonly id: number } & BeforeAndAfter<Naming>)
  | { readonly kind: 'retry-certificate'; readonly id: number; readonly name: string }
  | { readonly kind: 'delete-certificate'; readonly id: number; readonly name: string };

export type StepOf<Kind extends Step['kind']> = Extract<Step, { kind: Kind }>;
