import type fc from 'fast-check';
import { one } from '../script.ts';
import type { World } from '../world/world.ts';
import type { ServiceMap } from './service-log.ts';

/** One kind of change that a script may contain. */
export interface Change {
  /** How often it is drawn, relative to the others. */
  weight: number;
  fields?: Record<string, fc.Arbitrary<unknown>>;
  /** The change stages its own timing, so it starts from a settled state. Any other may strike in the middle of work. */
  atRest?: boolean;
  /**
   * Returns something truthy if the change took effect, and does nothing if it does not fit the present state. A fault
   * that strikes later returns a function, which is asked at the end of the seed.
   */
  apply(step, world: World): unknown;
}

/** One subject of the scripts: its changes, and what must hold for it. suite.ts lists them all. */
export interface Subject {
  changes?: Record<string, Change>;
  /** Runs before the first leader starts. A subject may keep its own state on `world`. */
  setUp?(world: World): unknown;
  /** Runs whenever the controller has nothing left to do. */
  expectSettled?(world: World, services: ServiceMap): unknown;
  /** What others then do about the settled state. Returns something truthy if that gives the controller new work. */
  followUp?(world: World, services: ServiceMap): unknown;
  /** Runs once every Service has been deleted. */
  expectEnd?(world: World): unknown;
}

export const SERVICES = ['default/a', 'default/b', 'default/c', 'tenant/d'];
export const API_SERVICE = 'kube-system/api';

export const service = one(...SERVICES);
export const anyService = one(...SERVICES, ...SERVICES, API_SERVICE);
export const node = one('n1', 'n2', 'n3', 'n4', 'n5', 'n6', 'n7');
