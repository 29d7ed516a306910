import { Actions } from './actions.ts';
import { type BalancerType, balancerTypes } from './catalog.ts';
import type { FirewallRule } from './dial.ts';
import type { Firewall } from './firewalls.ts';
import type { Balancer, Certificate, Network, PrimaryIp, RobotServer, Server } from './model.ts';
import type { Unconfirmed } from './unconfirmed.ts';

export interface Issuance {
  /** Defaults to actionMs. */
  delayMs?: number;
  /** Stay pending until releaseCertificates(). */
  hold?: boolean;
  /** An error code such as dns_zone_not_found. */
  fail?: string;
}

export interface Settings extends Unconfirmed {
  actionMs: number;
  healthCheckScale: number;
  refuseCombinedCreate: boolean;
  legacyDelete: boolean;
  maxBalancers: number;
  /** Of the prices in catalog.ts. */
  currency: string;
  issuance: Issuance;
}

export type TypeLimits = Record<string, Partial<BalancerType>>;

/** The state of one Hetzner project, with the owner's dedicated servers. */
export class Project {
  readonly settings: Settings;
  readonly actions = new Actions();
  types = balancerTypes();
  networks: Network[] = [];
  servers: Server[] = [];
  robotServers: RobotServer[] = [];
  balancers: Balancer[] = [];
  certificates: Certificate[] = [];
  primaryIps: PrimaryIp[] = [];
  firewalls: Firewall[] = [];
  readonly firewall = new Set<FirewallRule>();
  /** By the client's port, the connections that a target's removal cut, and those that a target refused or ignored. */
  readonly mishaps = new Map<number | undefined, 'cut' | 'failed connect'>();
  readonly #prefix: string;
  #hosts = 0;
  // The IDs do not fit an int32, and real IDs need not either.
  #lastId = 4_300_000_000;

  constructor(prefix: string, settings: Settings) {
    this.#prefix = prefix;
    this.settings = settings;
  }

  /** How long these seconds of the data plane last. */
  scaledMs(seconds: number) {
    return seconds * 1000 * this.settings.healthCheckScale;
  }

  nextId() {
    return ++this.#lastId;
  }

  nextHost() {
    const index = ++this.#hosts;
    if (index >= 254 * 256) throw new Error('The simulator has used up its loopback addresses; call reset()');
    return `${this.#prefix}.${Math.floor(index / 254)}.${(index % 254) + 1}`;
  }

  /** A /64 from the documentation range, ending in "::". */
  nextIpv6Net() {
    const id = this.nextId();
    const group = (value: number) => ((value % 0xffff) + 1).toString(16);
    return `2001:db8:${group(Math.floor(id / 0xffff))}:${group(id)}::`;
  }

  setTypeLimits(limits: TypeLimits) {
    for (const [name, overrides] of Object.entries(limits)) {
      const type = this.types.find((candidate) => candidate.name === name);
      if (!type) throw new Error(`No load balancer type is named ${name}`);
      Object.assign(type, overrides);
    }
  }

  clear() {
    this.actions.clear();
    this.types = balancerTypes();
    this.networks = [];
    this.servers = [];
    this.robotServers = [];
    this.balancers = [];
    this.certificates = [];
    this.primaryIps = [];
    this.firewalls = [];
    this.firewall.clear();
    this.mishaps.clear();
    this.#hosts = 0;
  }
}
