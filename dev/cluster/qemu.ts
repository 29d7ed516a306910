// A kubelet and containerd change their machine's cgroups and sysctls, so they run only in these guests.
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { environmentWith, unpackedFolder } from '../sandbox/debian-packages.ts';
import { type Daemon, type Environment, outputOf, run, startDaemon } from '../sandbox/processes.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';

export interface Qemu {
  env: Environment;
  /** Where an unpacked QEMU has its firmware. */
  firmware: string[];
}

/** What a guest boots from. */
export interface Disk {
  kernel: string;
  initramfs: string;
  /** The root file system, as qcow2. */
  root: string;
}

export interface Guest {
  disk: Disk;
  /** The shell script that runs once containerd does. */
  job: string;
  /** Further files, by their paths in the guest. */
  files?: Record<string, string>;
  /** Files of this machine that the guest reads as /dev/vdc and so on. */
  inputs?: string[];
  /** Keeps what the guest writes to its disk. */
  persists?: boolean;
  /** Without one the guest has no network. */
  tap?: { name: string; mac: string };
}

export const PAUSE_IMAGE = 'registry.example.com/pause:1';
const QEMU_PACKAGE = 'qemu-system-x86';
const MACHINE = [
  // Inside another virtual machine /dev/kvm may open and yet boot nothing, so the processor is always emulated.
  ...['-accel', 'tcg', '-cpu', 'Westmere', '-smp', '1', '-m', '1536'],
  ...['-nodefaults', '-no-user-config', '-no-reboot', '-display', 'none', '-serial', 'stdio'],
];
/** After the first three, each word turns off something that is slow under emulation. */
const KERNEL_WORDS =
  'console=ttyS0 quiet panic=-1 mitigations=off highres=off init_on_alloc=0 norandmaps audit=0 apparmor=0 nowatchdog ' +
  'randomize_kstack_offset=off';
const CONTAINERD_CONFIG = `version = 2
[debug]
level = "warn"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${PAUSE_IMAGE}"
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
`;

export const guestScript = (name: string): Promise<string> =>
  readFile(new URL(`guest/${name}.sh`, import.meta.url), 'utf8');

/** Finds QEMU and the programs that make its disks, or unpacks them into the cache. */
export async function findQemu(onProgress: (message: string) => void): Promise<Qemu> {
  const packages = { 'qemu-system-x86_64': QEMU_PACKAGE, 'qemu-img': 'qemu-utils', mke2fs: 'e2fsprogs' };
  const env = await environmentWith(packages, onProgress);
  const root = unpackedFolder(QEMU_PACKAGE);
  if (!env.PATH.includes(root)) return { env, firmware: [] };
  return {
    env: { ...env, QEMU_MODULE_DIR: join(root, 'usr/lib/x86_64-linux-gnu/qemu') },
    firmware: ['qemu', 'seabios'].map((name) => join(root, 'usr/share', name)),
  };
}

async function packSettings(folder: string, { job, files }: Guest): Promise<string> {
  const all = { '/init': await guestScript('init'), '/job': job, '/etc/containerd/config.toml': CONTAINERD_CONFIG };
  const paths = Object.entries({ ...all, ...files }).map(async ([path, content]) => {
    const file = join(folder, 'settings', path);
    await mkdir(dirname(file), { recursive: true });
    await writeFile(file, content, { mode: 0o700 });
    return `.${path}`;
  });
  const archive = join(folder, 'settings.tar');
  outputOf(await run('tar', ['-cf', archive, '-C', join(folder, 'settings'), ...(await Promise.all(paths))]));
  return archive;
}

/** Boots a guest. Its console is the daemon's log. */
export async function startGuest({ env, firmware }: Qemu, guest: Guest): Promise<Daemon> {
  const { disk, inputs = [], persists, tap } = guest;
  const folder = temporaryFolder('guest');
  const drives = [
    `file=${disk.root},format=qcow2,cache=unsafe,snapshot=${persists ? 'off' : 'on'}`,
    ...[await packSettings(folder, guest), ...inputs].map((file) => `file=${file},format=raw,readonly=on`),
  ];
  const network = tap && [
    ...['-netdev', `tap,id=cable,ifname=${tap.name},script=no,downscript=no`],
    ...['-device', `virtio-net-pci,netdev=cable,mac=${tap.mac},romfile=`],
  ];
  const args = [
    ...MACHINE,
    ...firmware.flatMap((path) => ['-L', path]),
    ...['-kernel', disk.kernel, '-initrd', disk.initramfs, '-append', KERNEL_WORDS],
    ...drives.flatMap((drive) => ['-drive', `${drive},if=virtio`]),
    ...(network ?? ['-nic', 'none']),
  ];
  // QEMU keeps a snapshot's writes in TMPDIR.
  return startDaemon('qemu-system-x86_64', args, { env: { ...env, TMPDIR: folder } });
}
