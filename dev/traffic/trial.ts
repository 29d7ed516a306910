// What a trial is asked to do, and what it found. Both cross from one process to another as JSON.
import type { HealthCheck } from '../simulator/model.ts';
import type { Unconfirmed } from '../simulator/unconfirmed.ts';
import type { ScenarioName } from './scenarios.ts';

/** `graceful` and `plain` are hcloud-warden with and without `hcloud-warden/graceful`. */
export const CONTROLLERS = ['graceful', 'plain', 'hccm'] as const;
/** The leader is stopped, as when its pod is replaced, or killed, so that its Lease has to expire. */
export const LEADER_CHANGES = ['stop', 'kill'] as const;

/** One run of one scenario, in a cluster of its own. */
export interface Trial {
  scenario: ScenarioName;
  controller: (typeof CONTROLLERS)[number];
  behaviour?: Partial<Unconfirmed>;
  /** It happens at the worst moment: just before the first pod or Node is told to go. */
  leaderChange?: (typeof LEADER_CHANGES)[number];
}

/** Times are seconds since the sandbox started. */
export interface Loss {
  sentAt: number;
  service: string;
  cause: string;
}

export interface Verdict {
  at: number;
  node: string;
  status: string;
  /** How many checks in a row had this result. */
  checks: number;
}

export interface Outcome {
  sent: number;
  lost: Loss[];
  /** Requests that were under way to a target as it was removed, where the simulator is set to cut those. */
  cut: Loss[];
  verdicts: Verdict[];
  /** The health check of the first listener. */
  check: HealthCheck;
  /** The requests to Hetzner's API while the traffic ran. */
  apiRequests: number;
  /** The steps of the scenario, the controller's writes, the verdicts and the losses, one to a line. */
  timeline: string;
  controllerLog: string;
}

/** The time from the first lost request to the last. */
export const lossSeconds = ({ lost }: Outcome): number => (lost.length > 0 ? lost.at(-1).sentAt - lost[0].sentAt : 0);
