// The guests' disk has three layers in the cache: Debian with the kubelet, the images that stay the same, and the image
// of the working tree. So a change to the source rebuilds only the last.
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { cp, mkdir, readdir, rename, rm, stat, symlink, utimes, writeFile } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { cacheFolder } from '../sandbox/cache.ts';
import { unpack } from '../sandbox/debian-packages.ts';
import { outputOf, type RunOptions, run } from '../sandbox/processes.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { archivesOf, type Image } from './images.ts';
import { type Disk, guestScript, type Qemu, startGuest } from './qemu.ts';

const PACKAGES = [
  'linux-image-cloud-amd64',
  'busybox-static',
  'kmod',
  'mount',
  'containerd',
  'runc',
  'containernetworking-plugins',
  'nftables',
];
const BOOT_MODULES = ['virtio_pci', 'virtio_blk', 'virtio_net', 'ext4'];
const UNUSED_LAYER_MS = 7 * 86_400_000;
const STEP_TIMEOUT_MS = 900_000;
const IMPORTED = 'All images are imported';

type Progress = (message: string) => void;

const layersFolder = () => join(cacheFolder(), 'disks');
const succeed = async (command: string, args: string[], options?: RunOptions) =>
  outputOf(await run(command, args, { timeoutMs: STEP_TIMEOUT_MS, ...options }));

/** Gives the layer's folder, which `fill` makes unless the cache has it for this recipe. One rename puts it in place. */
async function layer(recipe: unknown, fill: (folder: string) => Promise<void>): Promise<string> {
  const folder = join(layersFolder(), createHash('sha256').update(JSON.stringify(recipe)).digest('hex').slice(0, 16));
  if (!existsSync(folder)) {
    await mkdir(layersFolder(), { recursive: true });
    const staging = temporaryFolder('layer', layersFolder());
    await fill(staging);
    await rename(staging, folder).catch((error) => {
      // Another run may have made it meanwhile.
      if (!existsSync(folder)) throw error;
    });
  }
  await utimes(folder, new Date(), new Date());
  return folder;
}

/** Every change to the source leaves a layer behind. */
export async function removeUnusedLayers(): Promise<void> {
  for (const name of await readdir(layersFolder())) {
    const folder = join(layersFolder(), name);
    if (Date.now() - (await stat(folder)).mtimeMs > UNUSED_LAYER_MS) await rm(folder, { recursive: true });
  }
}

async function writeInitramfs(root: string, version: string, file: string, { env }: Qemu): Promise<void> {
  const folder = temporaryFolder('initramfs');
  for (const name of ['dev', 'root']) await mkdir(join(folder, name));
  const busybox = join(folder, 'bin/busybox');
  await cp(join(root, 'bin/busybox'), busybox);
  await writeFile(join(folder, 'init'), await guestScript('initramfs'), { mode: 0o755 });
  const ask = [root, '/sbin/modprobe', '--show-depends', '--set-version', version, '--all', ...BOOT_MODULES];
  const modules = new Set((await succeed('chroot', ask, { env })).match(/(?<=^insmod )\S+/gm));
  // The numbers keep the order in which they must be loaded.
  for (const [index, path] of [...modules].entries()) {
    await cp(join(root, path), join(folder, 'modules', `${10 + index}-${basename(path)}`));
  }
  await succeed('sh', ['-c', 'find . | "$0" cpio -o -H newc >"$1"', busybox, file], { cwd: folder });
}

/** Debian's packages, unpacked and not configured, with these programs in /usr/local/bin. */
export async function systemDisk(qemu: Qemu, programs: string[], onProgress: Progress) {
  const { env } = qemu;
  const versions = await Promise.all(programs.map((program) => succeed(program, ['--version'])));
  const folder = await layer([PACKAGES, BOOT_MODULES, versions, await guestScript('initramfs')], async (staging) => {
    onProgress("Making the guests' system disk with apt-get");
    const work = temporaryFolder('system');
    const root = join(work, 'root');
    await unpack(PACKAGES, root, { asRoot: true });
    // From Debian 13 on, the packages put everything under /usr.
    for (const name of ['bin', 'sbin', 'lib', 'lib64']) {
      if (!existsSync(join(root, name))) await symlink(`usr/${name}`, join(root, name));
    }
    await mkdir(join(root, 'dev'), { recursive: true });
    for (const program of programs) await cp(program, join(root, 'usr/local/bin', basename(program)));
    const [version] = await readdir(join(root, 'lib/modules'));
    await succeed('chroot', [root, '/sbin/depmod', version], { env });
    await cp(join(root, `boot/vmlinuz-${version}`), join(staging, 'kernel'));
    await cp(join(root, 'bin/busybox'), join(staging, 'busybox'));
    await writeInitramfs(root, version, join(staging, 'initramfs'), qemu);
    await succeed('mke2fs', ['-q', '-t', 'ext4', '-O', '^has_journal', '-d', root, join(work, 'raw'), '6G'], { env });
    await succeed('qemu-img', ['convert', '-O', 'qcow2', join(work, 'raw'), join(staging, 'root')], { env });
    await rm(work, { recursive: true });
  });
  const [kernel, initramfs, root, busybox] = ['kernel', 'initramfs', 'root', 'busybox'].map((name) =>
    join(folder, name),
  );
  return { disk: { kernel, initramfs, root } satisfies Disk, busybox };
}

/** A further layer, in which containerd has these images. An image's name must change with its content. */
export async function withImages(qemu: Qemu, below: Disk, images: Image[], onProgress: Progress): Promise<Disk> {
  const { birthtimeMs } = await stat(dirname(below.root));
  const folder = await layer([below.root, birthtimeMs, images.map(({ name }) => name)], async (staging) => {
    const inputs = await archivesOf(images, onProgress);
    onProgress('Importing the images in a guest');
    const root = join(staging, 'root');
    await succeed('qemu-img', ['create', '-f', 'qcow2', '-F', 'qcow2', '-b', below.root, root], { env: qemu.env });
    const job = [
      'for archive in /dev/vd[c-z]; do ctr --namespace k8s.io images import - <"$archive"; done',
      // The second command makes the file system read-only, so that it is clean at the next boot.
      'sync; echo u >/proc/sysrq-trigger; sleep 2',
      `echo ${IMPORTED}`,
      'poweroff -f',
    ].join('\n');
    const guest = await startGuest(qemu, { disk: { ...below, root }, job, inputs, persists: true });
    const deadline = setTimeout(guest.kill, STEP_TIMEOUT_MS);
    await guest.exited.finally(() => clearTimeout(deadline));
    if (!guest.logs().includes(IMPORTED)) throw new Error(`Could not import the images:\n${guest.logs().slice(-4000)}`);
  });
  return { ...below, root: join(folder, 'root') };
}
