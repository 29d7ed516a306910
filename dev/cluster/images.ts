// The container images of the guests. Each is written to an archive, since no guest reaches a registry.
import { createHash } from 'node:crypto';
import { realpathSync } from 'node:fs';
import { cp, readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { type ImageBuilder, startImageBuilder } from '../sandbox/image-builder.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { PAUSE_IMAGE } from './qemu.ts';

export const WARDEN_REPOSITORY = 'registry.example.com/hcloud-warden';
const LOADER = '/lib64/ld-linux-x86-64.so.2';

/** Builds the image under this name, in buildah's storage. */
export interface Image {
  name: string;
  build(buildah: ImageBuilder['buildah']): Promise<unknown>;
}

/** An image with nothing but these files of this machine, by their paths in the image. */
function imageOfFiles(name: string, files: Record<string, string>, entrypoint: string[]): Image {
  return {
    name,
    async build(buildah) {
      const container = await buildah('from', 'scratch');
      const root = await buildah('mount', container);
      for (const [path, source] of Object.entries(files)) await cp(realpathSync(source), join(root, path));
      await buildah('config', '--entrypoint', JSON.stringify(entrypoint), container);
      await buildah('commit', '--rm', container, name);
    },
  };
}

export const pauseImage = (busybox: string): Image =>
  imageOfFiles(PAUSE_IMAGE, { '/busybox': busybox }, ['/busybox', 'sleep', 'infinity']);

/** conda-forge's traefik needs no library, but is started by the loader. */
export const traefikImage = (program: string, tag: string): Image =>
  imageOfFiles(`docker.io/library/traefik:${tag}`, { '/traefik': program, [LOADER]: LOADER }, ['/traefik']);

/** The Dockerfile in `source`, on the builder's stand-in for its base image. */
export function wardenImage(source: string, tag: string): Image {
  const name = `${WARDEN_REPOSITORY}:${tag}`;
  return { name, build: (buildah) => buildah('build', '--tag', name, source) };
}

/** Changes with the Dockerfile, and with any file that .dockerignore lets into the build. */
export async function digestOfSource(source: string): Promise<string> {
  const admitted = (await readFile(join(source, '.dockerignore'), 'utf8')).match(/(?<=^!).+/gm);
  const hash = createHash('sha256');
  for (const entry of ['Dockerfile', ...admitted]) {
    const isFolder = (await stat(join(source, entry))).isDirectory();
    const inside = isFolder ? await readdir(join(source, entry), { recursive: true }) : [''];
    for (const path of inside.sort().map((name) => join(entry, name))) {
      if ((await stat(join(source, path))).isFile()) hash.update(path).update(await readFile(join(source, path)));
    }
  }
  return hash.digest('hex').slice(0, 12);
}

/** Gives the paths of the archives. */
export async function archivesOf(images: Image[], onProgress: (message: string) => void): Promise<string[]> {
  const folder = temporaryFolder('archives');
  const { buildah, stop } = await startImageBuilder();
  try {
    const archives: string[] = [];
    for (const [index, { name, build }] of images.entries()) {
      onProgress(`Building ${name}`);
      await build(buildah);
      archives.push(join(folder, `${index}.tar`));
      await buildah('push', name, `docker-archive:${archives.at(-1)}:${name}`);
    }
    return archives;
  } finally {
    await stop();
  }
}
