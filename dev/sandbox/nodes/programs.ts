import { spawnSync } from 'node:child_process';
import { environmentWith } from '../debian-packages.ts';
import { findTool, type ToolOptions } from '../tools.ts';

/** What a Node runs. */
export interface NodePrograms {
  kubeProxy: string;
  /** The environment in which `ip`, `nft`, `nsenter` and `unshare` are found. */
  env: { PATH: string; LD_LIBRARY_PATH?: string };
}

const DEBIAN_PACKAGES = { ip: 'iproute2', nft: 'nftables' };

/** Why this machine cannot run Nodes, or undefined if it can. */
export function whyNoNodes(): string | undefined {
  const need = 'Nodes with real kube-proxy need root on Linux, to make network namespaces';
  if (process.platform !== 'linux' || process.getuid() !== 0) return need;
  const { status, stderr, error } = spawnSync('unshare', ['--net', 'true'], { encoding: 'utf8' });
  return status === 0 ? undefined : `${need}, and making one failed: ${error?.message ?? stderr.trim()}`;
}

/** Finds the programs, and installs those that are missing into the cache. Call it where there is a network. */
export async function findNodePrograms({ onProgress }: Pick<ToolOptions, 'onProgress'> = {}): Promise<NodePrograms> {
  return {
    kubeProxy: await findTool('kube-proxy', { onProgress }),
    env: await environmentWith(DEBIAN_PACKAGES, onProgress),
  };
}
