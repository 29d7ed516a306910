import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { stringify } from 'yaml';
import { shellWord } from '../../src/core/text.ts';
import { driverFor } from '../sandbox/driver.ts';
import { eventually, eventuallyPasses } from '../sandbox/eventually.ts';
import { type RunResult, run } from '../sandbox/processes.ts';
import { PRODUCT } from '../sandbox/product.ts';
import type { Sandbox } from '../sandbox/sandbox.ts';

export const NETWORK = 'my-network';

const WIDTH = 100;
const COMMAND_WIDTH = 94;

interface Expectation {
  code?: number;
  /** The output must contain each of these texts. */
  shows?: (string | RegExp)[];
  /** Standard output goes to this file, as with `>`. */
  into?: string;
}

function paint(code: number, text: string): string {
  return process.stdout.isTTY && !process.env.NO_COLOR ? `\x1b[${code}m${text}\x1b[0m` : text;
}

/** Breaks a line at spaces only, so that an annotation or an address can be copied whole. */
function fold(line: string, width: number): string[] {
  const at = line.lastIndexOf(' ', width);
  const indent = /^ */.exec(line)[0];
  if (line.length <= width || at <= indent.length) return [line];
  return [line.slice(0, at), ...fold(indent + line.slice(at + 1), width)];
}

function print(text: string, margin: string): void {
  const lines = text.split('\n').flatMap((line) => fold(line, WIDTH - margin.length));
  for (const line of lines) console.log((margin + line).trimEnd());
}

export function say(text: string): void {
  print(`\n${text}`, '');
}

export function heading(title: string): void {
  console.log(`\n\n${paint(1, title)}\n${'='.repeat(title.length)}`);
}

export function ensure(holds: boolean, claim: string): void {
  if (!holds) throw new Error(`It is not so that ${claim}`);
}

function printCommand(words: string[]): void {
  const lines = ['$'];
  for (const word of words) {
    if (lines.at(-1).length + word.length > COMMAND_WIDTH) lines.push('   ');
    lines.push(`${lines.pop()} ${word}`);
  }
  console.log(`\n${paint(36, lines.map((line) => `  ${line}`).join(' \\\n'))}`);
}

/** Runs real commands in the sandbox's folder, shows them with their output, and throws when an exit code or an output is not as expected. */
export function stageFor(sandbox: Sandbox) {
  const { cluster, hetzner } = sandbox;
  const variables = { KUBECONFIG: cluster.kubeconfig, ...hetzner.env };
  const options = { cwd: cluster.folder, env: { HOME: cluster.folder, ...variables } };
  const save = (file: string, text: string) => writeFileSync(join(cluster.folder, file), text);

  function command(name: string, program: string, ...leading: string[]) {
    return async (line: string, { code = 0, shows = [], into }: Expectation = {}): Promise<RunResult> => {
      const args = line.split(' ');
      printCommand([name, ...args.map(shellWord), ...(into ? [`> ${into}`] : [])]);
      const result = await run(program, [...leading, ...args], options);
      if (into) save(into, result.stdout);
      const output = (result.stderr + (into ? '' : result.stdout)).trimEnd();
      if (output) print(output, '  ');
      ensure(result.code === code, `${name} exits with ${code}: it gave ${result.code}`);
      for (const part of shows) {
        ensure(typeof part === 'string' ? output.includes(part) : part.test(output), `${name} prints ${part}`);
      }
      return result;
    };
  }
  const kubectl = command('kubectl', cluster.tools.kubectl);
  const driver = driverFor(sandbox);

  return {
    cluster,
    hetzner,
    driver,
    variables,
    kubectl,
    warden: command('hcloud-warden', process.execPath, PRODUCT),
    write: (file: string, object: object) => save(file, stringify(object)),
    /** Writes a Service's manifest, and shows the part that matters. */
    writeService(file: string, service: { metadata: { annotations: object } }) {
      save(file, stringify(service));
      print(
        `\n# ${file}, a LoadBalancer Service\n${stringify({ annotations: service.metadata.annotations })}`.trimEnd(),
        '  ',
      );
    },
    ready: (service: string) =>
      kubectl(`wait service/${service} --for=condition=LoadBalancerReady --timeout=60s`, { shows: ['condition met'] }),
    /** Waits until the simulator has the balancer in this state, and shows it. */
    async balancer(name: string, expected: { ports: number[]; targets: string[] }) {
      const describe = ({ ports, targets }) =>
        `  listeners: ${ports.join(', ') || 'none'}\n  targets:   ${targets.join(', ')}`;
      const state = () => describe({ ports: driver.portsOf(name), targets: driver.targetsOf(name) });
      await eventuallyPasses(() =>
        ensure(state() === describe(expected), `${name} has\n${describe(expected)}\nbut\n${state()}`),
      );
      print(`\nAt Hetzner, the balancer ${name}:\n${state()}`, '  ');
    },
    /** Sends a request to a balancer's public address, and shows the answer. */
    async request(name: string, port: number, answerer: RegExp) {
      const { body, status } = await eventually(() => hetzner.request(name, port));
      const { host, port: bound } = hetzner.addressOf(name, port);
      print(`\nGET http://${host}:${bound}/\n${status}, answered by ${body.trim()}`, '  ');
      ensure(status === 200 && answerer.test(body), `${answerer} answers`);
    },
  };
}

export type Stage = ReturnType<typeof stageFor>;
