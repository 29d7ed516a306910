import { isIP } from 'node:net';
import { type AddressOptions, readFqdn, type Side, type SideOptions } from '../../commands/control-plane/endpoints.ts';
import type { ExtraPort } from '../../commands/control-plane/manifest.ts';
import { invalid } from './setting.ts';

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

export function readAddressOptions(flags: ControlPlaneFlags): AddressOptions {
  const read = (side: Side): SideOptions | undefined => {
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

/**
 * Reads --resolve into the addresses of each name. It also accepts curl's `name:port:address`, and ignores the port,
 * because a balancer has the same address on all its ports.
 */
export function readResolveFlags(texts: readonly string[]): Map<string, string[]> {
  const source = '--resolve';
  const pinned = new Map<string, string[]>();
  for (const text of texts) {
    const [, name = '', rest = ''] = /^([^:]*):(.*)$/.exec(text) ?? [];
    const address = isIP(rest) ? rest : rest.replace(/^\d+:/, '').replace(/^\[(.*)\]$/, '$1');
    if (!isIP(address)) throw invalid({ source, text }, 'name:address, like kubeapi.example.com:203.0.113.7');
    const host = isIP(name) ? name : readFqdn(source, name);
    pinned.set(host, [...(pinned.get(host) ?? []), address]);
  }
  return pinned;
}

export function readExtraPort(text: string): ExtraPort {
  const source = '--extra-port';
  const [listen = '', target = listen, ...rest] = text.split(':');
  if (rest.length > 0) throw invalid({ source, text }, 'a port, or port:host-port');
  return { port: readPort(source, listen), targetPort: readPort(source, target) };
}

function readPort(source: string, text: string): number {
  if (/^[1-9]\d{0,4}$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw invalid({ source, text }, 'a port from 1 to 65535');
}
