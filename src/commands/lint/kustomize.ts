// Reads the kustomizations around the files, which alone can tell a patch that looks like a whole Service from one.
import { existsSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { groupBy } from '../../core/group-by.ts';
import { tryDocumentsIn } from './documents.ts';
import { readFile } from './inputs.ts';
import { itemsAt, textAt } from './tree.ts';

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
  const all: Awaited<ReturnType<typeof kustomizationIn>> = [];
  for (const folder of folders) all.push(...(await kustomizationIn(folder)));
  const byFolder = groupBy(all, ({ file }) => dirname(file));
  const usersOf = (path: string) => all.filter(({ resources }) => resources.has(path));
  const patches = new Set(all.flatMap((each) => [...each.patches]));
  return {
    isPatch: (file: string) => patches.has(file),
    /** The kustomization files and patch files that may change the objects in this file. */
    changing: (file: string): string[] => {
      // A Set also iterates over what is added meanwhile. This goes up to the overlays, then down to their components.
      const reached = new Set(usersOf(file));
      for (const each of reached) for (const user of usersOf(dirname(each.file))) reached.add(user);
      for (const each of reached)
        for (const used of [...each.resources].flatMap((path) => byFolder.get(path) ?? [])) reached.add(used);
      return [...reached].flatMap((each) => [each.file, ...each.patches]);
    },
  };
}

/** Its paths are absolute. A kustomization that is broken lists nothing, and is reported if it holds a balancer. */
async function kustomizationIn(folder: string) {
  const file = NAMES.map((name) => join(folder, name)).find((path) => existsSync(path) && statSync(path).isFile());
  const documents = file && tryDocumentsIn(await readFile(file).catch(() => ''));
  if (!file || !Array.isArray(documents)) return [];
  const paths = (...fields: string[]): Set<string> => {
    const items = fields.flatMap((field) => itemsAt(documents[0], field));
    return new Set(
      items.flatMap((item) => textAt(item) ?? textAt(item, 'path') ?? []).map((to) => resolve(folder, to)),
    );
  };
  const patches = paths('patches', 'patchesStrategicMerge', 'patchesJson6902', 'transformers');
  return [{ file, resources: paths('resources', 'bases', 'components'), patches }];
}
