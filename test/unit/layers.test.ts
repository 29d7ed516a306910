import { readdirSync, readFileSync } from 'node:fs';
import { join, posix, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, test } from 'vitest';

const SOURCE = fileURLToPath(new URL('../../src', import.meta.url));

const COMMANDS = ['doctor', 'plan', 'lint', 'release', 'inventory', 'control-plane'];
/** From the top down. A folder may import only from the rows below its own. `core` stands for the files at its root. */
const LAYERS = [
  ['cli'],
  ['webhook', 'controller', ...COMMANDS.map((name) => `commands/${name}`)],
  ['state', 'tls'],
  ['kube', 'hetzner'],
  ['runtime'],
  ['core/review'],
  ['core/forecast'],
  ['core/plan'],
  ['core/health'],
  ['core/validation'],
  ['core/desired'],
  ['core/ownership'],
  ['core/snapshot'],
  ['core/nodes'],
  ['core/annotations'],
  ['core/api'],
  ['core'],
];
/** These two start everything else, so they count as a folder above the other files at the root of cli/. */
const ENTRY_POINTS = ['cli/main.ts', 'cli/program.ts'];
const PURE_LIBRARIES = ['node:util', 'node:crypto', 'ipaddr.js', 'fastest-levenshtein'];

const files = readdirSync(SOURCE, { recursive: true, encoding: 'utf8' })
  .filter((path) => path.endsWith('.ts'))
  .map((path) => {
    const text = readFileSync(join(SOURCE, path), 'utf8');
    // This matches type imports, re-exports and dynamic imports too.
    const specifiers = [...text.matchAll(/(?:\bfrom |\bimport\(?\s*)'([^']+)'/g)].map(([, specifier]) => specifier);
    const code = text.replace(/^\s*(\/\/|\/?\*).*/gm, '');
    return { name: path.replaceAll(sep, '/'), code, specifiers };
  });

const imports = files.flatMap(({ name, specifiers }) =>
  specifiers
    .filter((specifier) => specifier.startsWith('.') && specifier.endsWith('.ts'))
    .map((specifier) => ({ from: name, to: posix.join(posix.dirname(name), specifier) })),
);

function layerOf(name) {
  const [top, below] = posix.dirname(name).split('/');
  return ['core', 'commands'].includes(top) && below ? `${top}/${below}` : top;
}

const rowOf = (name) => LAYERS.findIndex((row) => row.includes(layerOf(name)));
const folderOf = (name) => (ENTRY_POINTS.includes(name) ? 'entry points' : posix.dirname(name));
const usesOf = (pattern, { name, code }) => (code.match(pattern) ?? []).map((use) => `${name} uses ${use}`);

test('every source file is in a layer, and every import is of a source file', () => {
  expect(new Set(files.map(({ name }) => layerOf(name)))).toEqual(new Set(LAYERS.flat()));
  const names = new Set(files.map(({ name }) => name));
  expect(imports.length).toBeGreaterThan(files.length);
  expect(imports.filter(({ to }) => !names.has(to))).toEqual([]);
});

test('imports point down the layers, and never sideways', () => {
  const wrong = imports.filter(({ from, to }) => layerOf(from) !== layerOf(to) && rowOf(to) <= rowOf(from));
  expect(wrong.map(({ from, to }) => `${from} imports ${to}`)).toEqual([]);
});

/** The imports that are part of a circle between the groups that `groupOf` puts the files in. */
function cyclicImports(groupOf) {
  const crossing = imports.filter(({ from, to }) => groupOf(from) !== groupOf(to));
  const next = new Map(files.map(({ name }) => [groupOf(name), new Set()]));
  for (const { from, to } of crossing) next.get(groupOf(from)).add(groupOf(to));
  const reachableFrom = (start) => {
    const reached = new Set([start]);
    for (const group of reached) for (const other of next.get(group)) reached.add(other);
    return reached;
  };
  const reachable = new Map([...next.keys()].map((group) => [group, reachableFrom(group)]));
  const cyclic = crossing.filter(({ from, to }) => reachable.get(groupOf(to)).has(groupOf(from)));
  return cyclic.map(({ from, to }) => `${from} imports ${to}`);
}

test('no files import each other in a circle', () => {
  expect(cyclicImports((name) => name)).toEqual([]);
});

test('no two folders import each other, directly or through other folders', () => {
  expect(cyclicImports(folderOf)).toEqual([]);
});

test('no two exported types or classes share a name', () => {
  const exported = files.flatMap(({ name, code }) =>
    [...code.matchAll(/^export (?:abstract )?(?:type|interface|class|enum) (\w+)/gm)].map(([, type]) => ({
      type,
      name,
    })),
  );
  const repeated = exported.filter((one) => exported.some((other) => other !== one && other.type === one.type));
  expect(exported.length).toBeGreaterThan(0);
  expect(repeated.map(({ type, name }) => `${type} in ${name}`).sort()).toEqual([]);
});

test('only cli/ reads the environment, prints or exits', () => {
  const outside = files.filter(({ name }) => layerOf(name) !== 'cli');
  const pattern = /\b(?:process\.(?:env|argv|std\w+|exit\w*)|console\.\w+)/g;
  expect(outside.flatMap((file) => usesOf(pattern, file))).toEqual([]);
});

test('the core has no I/O, clock, randomness or logger', () => {
  const core = files.filter(({ name }) => name.startsWith('core/'));
  const pattern = /\b(?:Date\.now|new Date|performance\.now|random\w*\(|setTimeout|process\.\w+|console\.\w+|fetch\()/g;
  const libraries = core.flatMap(({ name, specifiers }) =>
    specifiers
      .filter((specifier) => !specifier.startsWith('.') && !PURE_LIBRARIES.includes(specifier))
      .map((specifier) => `${name} imports ${specifier}`),
  );
  expect([...libraries, ...core.flatMap((file) => usesOf(pattern, file))]).toEqual([]);
});
