// Everything that needs the network is fetched and built first, since the cluster's namespace has no route out.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { whyNoImages } from '../sandbox/image-builder.ts';
import { findNodePrograms, whyNoNodes } from '../sandbox/nodes/programs.ts';
import { outputOf, run } from '../sandbox/processes.ts';
import { CHART, PROJECT_ROOT } from '../sandbox/product.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { setup as findControlPlane } from '../sandbox/setup-tools.ts';
import { findTool } from '../sandbox/tools.ts';
import { removeUnusedLayers, systemDisk, withImages } from './disks.ts';
import { digestOfSource, pauseImage, traefikImage, wardenImage } from './images.ts';
import { findQemu } from './qemu.ts';

/** The commit that the upgrade starts from. */
export const PREVIOUS_COMMIT = 'f6b89d4';
/** The variable in which the parts cross into the namespace, as JSON. */
export const PARTS_VARIABLE = 'CLUSTER_PARTS';

export type Parts = Awaited<ReturnType<typeof prepareParts>>;

/** A chart of hcloud-warden, and the tag of the image from the same source. */
export type Version = Parts['current'];

/** Why this machine cannot run the cluster, or undefined if it can. */
export function whyNoCluster(): string | undefined {
  const obstacle = whyNoNodes() ?? whyNoImages();
  if (obstacle) return obstacle;
  if (process.arch !== 'x64' || spawnSync('apt-get', ['--version']).status !== 0) {
    return "The guests are made of this machine's packages, so it must be Debian on amd64";
  }
  return existsSync('/dev/net/tun') ? undefined : 'The guests need /dev/net/tun';
}

async function checkOut(commit: string): Promise<string> {
  const folder = temporaryFolder('previous');
  const archive = join(folder, 'source.tar');
  const { code, stderr } = await run('git', ['archive', '--output', archive, commit], { cwd: PROJECT_ROOT });
  if (code !== 0) throw new Error(`The upgrade starts from commit ${commit}, so it needs a full clone.\n${stderr}`);
  outputOf(await run('tar', ['-xf', archive], { cwd: folder }));
  return folder;
}

function traefikChart(): string {
  const chart = resolve(process.env.TRAEFIK_CHART || join(PROJECT_ROOT, 'test/fixtures/traefik-chart'));
  if (existsSync(join(chart, 'Chart.yaml'))) return chart;
  throw new Error(`TRAEFIK_CHART must name a folder with a Chart.yaml, and ${chart} has none.`);
}

export async function prepareParts(onProgress: (message: string) => void) {
  const chart = traefikChart();
  const find = (name: Parameters<typeof findTool>[0]) => findTool(name, { onProgress });
  await findControlPlane();
  const programs = await findNodePrograms({ onProgress });
  const qemu = await findQemu(onProgress);
  const traefik = await find('traefik');
  const traefikTag = `v${/\d+\.\d+\.\d+/.exec(outputOf(await run(traefik, ['version'])))[0]}`;
  const previous = await checkOut(PREVIOUS_COMMIT);
  const tag = await digestOfSource(PROJECT_ROOT);

  const system = await systemDisk(qemu, [await find('kubelet'), programs.kubeProxy], onProgress);
  const lasting = [
    pauseImage(system.busybox),
    traefikImage(traefik, traefikTag),
    wardenImage(previous, PREVIOUS_COMMIT),
  ];
  const base = await withImages(qemu, system.disk, lasting, onProgress);
  const disk = await withImages(qemu, base, [wardenImage(PROJECT_ROOT, tag)], onProgress);
  await removeUnusedLayers();

  return {
    programs,
    qemu,
    disk,
    traefik: { chart, tag: traefikTag },
    current: { chart: CHART, tag },
    previous: { chart: join(previous, 'manifests/chart'), tag: PREVIOUS_COMMIT },
  };
}

/** The parts that `main.ts` prepared for this process. */
export function givenParts(): Parts {
  const json = process.env[PARTS_VARIABLE];
  if (!json) throw new Error('The cluster needs a network namespace of its own. Start it with `npm run test:cluster`.');
  return JSON.parse(json);
}
