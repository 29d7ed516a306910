// Reads the kustomizations around the files, which alone can tell a patch that looks like a whole Service from one.
import { existsSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { FileFault } from './codes.ts';
import { documentsIn } from './documents.ts';
import { readFile } from './inputs.ts';
import { itemsAt, textAt } from './tree.ts';

interface Kustomization {
  readonly file: string;
  /** The files and folders that it builds on. All paths are absolute. */
  readonly resources: readonly string[];
  readonly patches: readonly string[];
}

export type Overlays = Awaited<ReturnType<typeof overlaysAround>>;

const NAMES = ['kustomization.yaml', 'kustomization.yml', 'Kustomization'];

/** Looks in the folder of each file and in the folders above it, since the files may have been passed one by one. */
export async function overlaysAround(files: readonly string[]) {
  const folders = new Set<string>();
  for (const file of files) {
    for (let folder = dirname(file); !folders.has(folder); folder = dirname(folder)) {
      folders.add(folder);
      if (existsSync(join(folder, '.git'))) break;
    }
  }
  const byFolder = new Map<string, Kustomization>();
  const usersOf = new Map<string, Kustomization[]>();
  for (const folder of folders) {
    const kustomization = await kustomizationIn(folder);
    if (!kustomization) continue;
    byFolder.set(folder, kustomization);
    for (const path of kustomization.resources) usersOf.set(path, [...(usersOf.get(path) ?? []), kustomization]);
  }
  const patches = new Set([...byFolder.values()].flatMap((each) => each.patches));
  return {
    isPatch: (file: string) => patches.has(file),
    /** The kustomization files and patch files that may change the objects in this file. */
    changing: (file: string): ReadonlySet<string> => {
      // A Set also iterates over what is added meanwhile. This goes up to the overlays, then down to their components.
      const reached = new Set(usersOf.get(file));
      for (const each of reached) for (const user of usersOf.get(dirname(each.file)) ?? []) reached.add(user);
      for (const each of reached)
        for (const used of each.resources.flatMap((path) => byFolder.get(path) ?? [])) reached.add(used);
      return new Set([...reached].flatMap((each) => [each.file, ...each.patches]));
    },
  };
}

async function kustomizationIn(folder: string): Promise<Kustomization | undefined> {
  const file = NAMES.map((name) => join(folder, name)).find((path) => existsSync(path) && statSync(path).isFile());
  if (!file) return undefined;
  try {
    const [tree] = documentsIn(await readFile(file));
    const paths = (...fields: string[]): string[] =>
      fields
        .flatMap((field) => itemsAt(tree, field).flatMap((item) => textAt(item) ?? textAt(item, 'path') ?? []))
        .map((path) => resolve(folder, path));
    return {
      file,
      resources: paths('resources', 'bases', 'components'),
      patches: paths('patches', 'patchesStrategicMerge', 'patchesJson6902', 'transformers'),
    };
  } catch (error) {
    // A broken kustomization is reported if it is among the files to check.
    if (error instanceof FileFault) return undefined;
    throw error;
  }
}
