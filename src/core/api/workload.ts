import type { StringMap } from './service.ts';

/** The fields that hcloud-warden reads from a Deployment, a DaemonSet or a StatefulSet. */
export interface Workload {
  readonly metadata: { readonly name: string; readonly namespace: string };
  readonly spec?: {
    readonly replicas?: number;
    readonly minReadySeconds?: number;
    readonly template?: {
      readonly metadata?: { readonly labels?: StringMap };
      readonly spec?: {
        readonly terminationGracePeriodSeconds?: number;
        readonly containers?: readonly Container[];
        readonly volumes?: readonly Volume[];
      };
    };
  };
  readonly status?: {
    readonly replicas?: number;
    readonly availableReplicas?: number;
    readonly updatedReplicas?: number;
    readonly currentNumberScheduled?: number;
    readonly updatedNumberScheduled?: number;
  };
}

export interface Container {
  readonly name?: string;
  readonly image?: string;
  readonly command?: readonly string[];
  readonly args?: readonly string[];
  readonly ports?: readonly { readonly name?: string; readonly containerPort: number }[];
  readonly lifecycle?: {
    readonly preStop?: {
      readonly sleep?: { readonly seconds: number };
      readonly exec?: { readonly command?: readonly string[] };
    };
  };
  readonly env?: readonly EnvVar[];
  readonly envFrom?: readonly {
    readonly prefix?: string;
    readonly secretRef?: { readonly name: string };
    readonly configMapRef?: { readonly name: string };
  }[];
  readonly volumeMounts?: readonly { readonly name: string; readonly mountPath: string; readonly subPath?: string }[];
}

/** Selects one key of a Secret or a ConfigMap. */
export interface KeySelector {
  readonly name: string;
  readonly key: string;
  readonly optional?: boolean;
}

interface EnvVar {
  readonly name: string;
  readonly value?: string;
  readonly valueFrom?: {
    readonly secretKeyRef?: KeySelector;
    readonly configMapKeyRef?: KeySelector;
    readonly fieldRef?: { readonly fieldPath: string };
  };
}

interface Volume {
  readonly name: string;
  readonly secret?: { readonly secretName: string; readonly items?: VolumeItems };
  readonly configMap?: { readonly name: string; readonly items?: VolumeItems };
}

type VolumeItems = readonly { readonly key: string; readonly path: string }[];

export function containersOf(workload: Workload): readonly Container[] {
  return workload.spec?.template?.spec?.containers ?? [];
}

export function workloadName({ metadata }: Workload): string {
  return `${metadata.namespace}/${metadata.name}`;
}
