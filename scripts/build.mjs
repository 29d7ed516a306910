// Bundles the product into dist/, which then runs with nothing beside it.
//
// A process may be running from dist/, or another build writing to it, so nothing is wiped: chunks are named by their
// content, and the entry is renamed into place last. `--prune` leaves only this build's files, for a package.
import { mkdirSync, readdirSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

const root = dirname(dirname(fileURLToPath(import.meta.url)));
const dist = join(root, 'dist');
const chunks = join(dist, 'chunks');
const entry = join(dist, 'main.js');
const KEEP_SUPERSEDED_MS = 15 * 60_000;

/** KubeConfig imports these only for `makeApiClient`, which we never call. They are two thirds of its weight. */
const withoutGeneratedClient = {
  name: 'without-generated-client',
  setup({ onResolve, onLoad }) {
    const namespace = 'left-out';
    onResolve({ filter: /^(\.\/gen\/index\.js|node-fetch)$/ }, ({ path, importer }) =>
      /client-node.dist.config\.js$/.test(importer) ? { path, namespace } : undefined,
    );
    onLoad({ filter: /./, namespace }, () => ({
      contents: `function leftOut() { throw new Error('The build leaves out the generated Kubernetes client'); }
        export { leftOut as createConfiguration, leftOut as ServerConfiguration, leftOut as Headers };`,
    }));
  },
};

/**
 * An `import` of node:http reads all of its exports, and reading `WebSocket` loads undici, which takes 2 MiB. A `require`
 * reads none of them.
 */
const httpByRequire = {
  name: 'http-by-require',
  setup({ onResolve, onLoad }) {
    const namespace = 'required';
    onResolve({ filter: /^(node:)?http$/ }, ({ kind }) =>
      kind === 'import-statement' ? { path: 'node:http', namespace } : undefined,
    );
    onLoad({ filter: /./, namespace }, ({ path }) => ({ contents: `module.exports = require('${path}');` }));
  },
};

function bundle() {
  return build({
    absWorkingDir: root,
    entryPoints: { main: 'src/cli/main.ts' },
    outdir: dist,
    chunkNames: 'chunks/[name]-[hash]',
    bundle: true,
    splitting: true,
    format: 'esm',
    platform: 'node',
    target: 'node20.19',
    plugins: [withoutGeneratedClient, httpByRequire],
    // V8 keeps the source text in memory. Names stay, for stack traces.
    minifyWhitespace: true,
    minifySyntax: true,
    lineLimit: 160,
    legalComments: 'eof',
    // The CommonJS dependencies require Node's own modules.
    banner: {
      js: "import { createRequire as bundleRequire } from 'node:module'; const require = bundleRequire(import.meta.url);",
    },
    write: false,
    logLevel: 'warning',
  });
}

function replaceFile(path, contents, mode = 0o644) {
  const draft = `${path}.${process.pid}.tmp`;
  writeFileSync(draft, contents, { mode });
  renameSync(draft, path);
}

function writtenAt(path) {
  return statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;
}

// esbuild has already printed the errors of a failed build.
const { outputFiles } = await bundle().catch((error) => (error.errors ? process.exit(1) : Promise.reject(error)));
const staleBefore = process.argv.includes('--prune') ? Infinity : writtenAt(entry) - KEEP_SUPERSEDED_MS;

mkdirSync(chunks, { recursive: true });
replaceFile(join(dist, 'package.json'), '{ "type": "module" }\n');
for (const file of outputFiles) if (file.path !== entry) replaceFile(file.path, file.contents);
replaceFile(entry, outputFiles.find((file) => file.path === entry).contents, 0o755);

const current = new Set(outputFiles.map((file) => file.path));
for (const path of readdirSync(chunks).map((name) => join(chunks, name))) {
  const time = writtenAt(path);
  if (!current.has(path) && time > 0 && time < staleBefore) rmSync(path, { force: true });
}
