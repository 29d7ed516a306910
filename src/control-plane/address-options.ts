import { invalid } from '../cli/config/setting.ts';
import { HOSTNAME } from '../core/annotations/value-types.ts';

export interface ControlPlaneFlags {
  readonly name?: string;
  readonly location?: string;
  readonly externalFqdn?: string;
  readonly externalPort?: string;
  readonly internalFqdn?: string;
  readonly internalPort?: string;
  readonly listenPort?: string;
  readonly extraPort?: readonly string[];
  readonly resolve?: readonly string[];
  readonly internal?: true;
  readonly output?: string;
  readonly force?: true;
}

export const SIDES = ['external', 'internal'] as const;
export type Side = (typeof SIDES)[number];

export interface Stated {
  readonly fqdn: string | undefined;
  readonly port: number | undefined;
}

/** What the address flags say. A side is there when one of its flags was given. */
export interface AddressOptions extends Readonly<Record<Side, Stated | undefined>> {
  readonly listenPort: number;
}

export function readAddressOptions(flags: ControlPlaneFlags): AddressOptions {
  const read = (side: Side): Stated | undefined => {
    const [fqdn, port] = [flags[`${side}Fqdn`], flags[`${side}Port`]];
    if (fqdn === undefined && port === undefined) return undefined;
    return {
      fqdn: fqdn === undefined ? undefined : readFqdn(`--${side}-fqdn`, fqdn),
      port: port === undefined ? undefined : readPort(`--${side}-port`, port),
    };
  };
  return {
    external: read('external'),
    internal: read('internal'),
    listenPort: readPort('--listen-port', flags.listenPort ?? '6443'),
  };
}

export function readPort(source: string, text: string): number {
  if (/^[1-9]\d{0,4}$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw invalid({ source, text }, 'a port from 1 to 65535');
}

export function readFqdn(source: string, text: string): string {
  const name = HOSTNAME.parse(text.toLowerCase().replace(/\.$/, ''));
  if (name === undefined)
    throw invalid({ source, text }, 'a DNS name with no scheme or port, like kubeapi.example.com');
  return name;
}
