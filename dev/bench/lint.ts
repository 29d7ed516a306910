// Times whole `lint` processes: on one file, on repositories in which few files matter, and on rendered charts.
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { outputOf, run as runProgram } from '../sandbox/processes.ts';
import { PRODUCT } from '../sandbox/product.ts';
import { temporaryFolder } from '../sandbox/reaper.ts';
import { interleave, type Result, type Run } from './results.ts';
import { ingressService } from './samples.ts';

const STARTS_A_ROUND = 5;
const REPOSITORY_FILES = [200, 2_000, 20_000];
const FILES_THAT_MATTER = 20;
const FILES_A_FOLDER = 10;
/** The usual rendered input is a few charts: 50 objects, of which one is a LoadBalancer Service. */
const RENDERED_OBJECTS = [50, 500, 5_000];
const OBJECTS_A_BALANCER = 50;

const READ_FOLDER = `const fs = require('node:fs');
  (function read(folder) {
    for (const entry of fs.readdirSync(folder, { withFileTypes: true })) {
      if (entry.isDirectory()) read(folder + '/' + entry.name);
      else fs.readFileSync(folder + '/' + entry.name);
    }
  })(process.argv[1]);`;
const PARSE_FILE = `require(${JSON.stringify(join(PRODUCT, '../../node_modules/yaml'))})
  .parseAllDocuments(require('node:fs').readFileSync(process.argv[1], 'utf8'));`;

const yamlOf = (object: object): string => stringify(object, { aliasDuplicateObjects: false });

function deployment(name: string) {
  const labels = { 'app.kubernetes.io/name': name, 'app.kubernetes.io/managed-by': 'Helm' };
  const env = Array.from({ length: 12 }, (_, at) => ({ name: `SETTING_${at}`, value: `${name}-${at}` }));
  const containers = [{ name, image: `registry.example.com/${name}:1.0`, env, ports: [{ containerPort: 8080 }] }];
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } };
  return { apiVersion: 'apps/v1', kind: 'Deployment', metadata: { name, labels }, spec };
}

/** Files of 1 to 25 KiB that hold no balancer, by extension. Some have the words that a careless search would stop at. */
function unrelatedFiles(): [string, string | Buffer][] {
  const manifest = yamlOf(deployment('shop'));
  return [
    ['yaml', manifest],
    ['yaml', `${manifest}---\n`.repeat(6)],
    ['yaml', `{{- if eq .Values.service.type "LoadBalancer" }}\n${manifest}{{- end }}\n`],
    ['yaml', `service:\n  type: ClusterIP\n  loadBalancerSourceRanges: []\n${'# Labels to add.\n'.repeat(200)}`],
    ['json', JSON.stringify(Array(12).fill(deployment('dashboard')), null, 2)],
    ['tf', 'resource "hcloud_server" "worker" {\n  location = var.location\n}\n'.repeat(30)],
    ['go', 'func label(kind string) string {\n\treturn strings.ToLower(kind) + "-balancer"\n}\n'.repeat(80)],
    ['md', 'The load balancer is in front of every Node. See https://docs.hetzner.com/cloud/.\n'.repeat(40)],
    ['png', Buffer.from(Array.from({ length: 20_000 }, (_, at) => (at * at) % 251))],
  ];
}

function repositoryOf(files: number): string {
  const root = temporaryFolder('lint');
  const unrelated = unrelatedFiles();
  for (let at = 0; at < files; at++) {
    const folder = join(root, `team-${Math.floor(at / 500)}`, `app-${Math.floor(at / FILES_A_FOLDER)}`);
    mkdirSync(folder, { recursive: true });
    const matters = at % (files / FILES_THAT_MATTER) === 0;
    const [extension, text] = matters
      ? ['yaml', yamlOf(ingressService(`web-${at}`))]
      : unrelated[at % unrelated.length];
    writeFileSync(join(folder, `${at}.${extension}`), text);
  }
  return root;
}

function renderedFile(objects: number): string {
  const file = join(temporaryFolder('lint'), 'rendered.yaml');
  const documents = Array.from({ length: objects }, (_, at) => {
    const object = at % OBJECTS_A_BALANCER === 0 ? ingressService(`web-${at}`) : deployment(`app-${at}`);
    return `---\n# Source: shop/templates/${at}.yaml\n${yamlOf(object)}`;
  });
  writeFileSync(file, documents.join(''));
  return file;
}

export async function lint(run: Run): Promise<Result[]> {
  /** Fails unless `lint` checked all the Services, so that it cannot gain by passing one over. */
  async function compare(path: string, services: number, name: string, script: string, starts = 1) {
    const contenders = { ours: [PRODUCT, 'lint', path], other: ['-e', script, path] };
    const { ours, other } = await interleave(run.rounds * starts, contenders, async (args) => {
      const start = performance.now();
      const output = outputOf(await runProgram(run.node, args, { env: {} }));
      const time = performance.now() - start;
      if (args === contenders.ours && !output.startsWith(`Checked ${services} Service`)) throw new Error(output);
      return time;
    });
    return { unit: 'ms', ours, beside: { name, figures: other } };
  }

  const sizes = (all: number[]) => (run.quick ? all.slice(0, 1) : all);
  const oneFile = await compare(renderedFile(1), 1, '`node -e 0`', '0', STARTS_A_ROUND);
  const results: Result[] = [{ measure: '`lint` of one file, whole process', ...oneFile, goal: { atMost: 4 } }];
  for (const files of sizes(REPOSITORY_FILES)) {
    results.push({
      measure: `\`lint\` of ${files.toLocaleString('en')} files, of which ${FILES_THAT_MATTER} matter`,
      ...(await compare(repositoryOf(files), FILES_THAT_MATTER, 'Node reading them', READ_FOLDER)),
      goal: files === REPOSITORY_FILES.at(-1) ? { atMost: 3 } : undefined,
    });
  }
  for (const objects of sizes(RENDERED_OBJECTS)) {
    results.push({
      measure: `\`lint\` of ${objects.toLocaleString('en')} rendered objects`,
      ...(await compare(renderedFile(objects), objects / OBJECTS_A_BALANCER, '`yaml` parsing them', PARSE_FILE)),
    });
  }
  return results;
}
