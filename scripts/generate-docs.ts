import { writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { ANNOTATIONS, DEFAULT_VARIABLES, type Group, keyOf, namesInGroup } from '../src/core/annotations/table.ts';
import { ADMISSION_CODES, CLUSTER_CODES } from '../src/core/api/codes.ts';
import { DOCTOR_CODES } from '../src/core/api/doctor-codes.ts';
import type { CodeInfo } from '../src/core/api/findings.ts';
import { LINT_CODES } from '../src/core/api/lint-codes.ts';
import { HETZNER_PREFIX } from '../src/core/api/names.ts';
import { CONDITION_REASONS, EVENT_REASONS, HEALTH_REASONS, PROGRESS_REASONS } from '../src/core/api/reasons.ts';

export const REFERENCE_PAGE = new URL('../docs/reference/annotations.md', import.meta.url);
export const FINDINGS_PAGE = new URL('../docs/reference/findings.md', import.meta.url);
export const REASONS_PAGE = new URL('../docs/reference/reasons.md', import.meta.url);

const VARIABLE_PREFIX = 'HCLOUD_LOAD_BALANCERS_';

const INTRODUCTION = `<!-- Generated from src/core/annotations/table.ts by \`npm run generate:docs\`. -->

# Annotations

Keys shown without a prefix are under \`${HETZNER_PREFIX}\`, and mean what they mean to HCCM. Keys under
\`hcloud-warden/\`, apart from \`accept\`, work only on Services whose balancer hcloud-warden runs.

A bad value is denied. A misspelt key is ignored with a warning, since Hetzner adds keys over time. It is denied only if it was
meant to keep the balancer [private](../guides/private.md), if the real key is required, or by a [policy](../guides/policy.md#denying-warnings).

Quote every value:

| Type | Accepted | Refused |
| --- | --- | --- |
| Boolean | \`true\`, \`True\`, \`TRUE\`, \`t\`, \`T\`, \`1\`, and the same forms of \`false\` | \`yes\`, \`on\` |
| Duration | Go syntax (\`15s\`, \`1m30s\`, \`1.5m\`), cut to whole seconds | \`15\` |
| List | \`a,b\` | \`a, b\` |
| Choice | Any letter case | \`Managed\`, which works only in lower case |`;

const SECTIONS: Record<Group, readonly [title: string, note: string]> = {
  balancer: ['The balancer and its targets', "On a shared balancer these are the holder's."],
  rollouts: ['Rollouts', 'See [rollouts](../guides/rollouts.md).'],
  sharing: ['Sharing and moving', 'See [sharing](../guides/sharing.md) and [moving](../guides/moving.md).'],
  status: ['Status', 'These change only what the Service publishes in `status.loadBalancer.ingress`.'],
  listener: ['Listeners', 'These can be [overridden for one port](listeners.md#per-port-settings).'],
  'health-check': [
    'Health checks',
    'These can be overridden for one port too. A graceful Service has [other defaults](health.md#the-check).',
  ],
  findings: [
    'Accepting warnings',
    'In Helm values it covers the annotations beside it. [Findings](findings.md) lists the codes. A warning at apply ends with\n' +
      'its code, if that fits into 256 characters.',
  ],
  'read-only': ['Read-only keys', 'Nothing reads these. Adding or changing one is denied; an unchanged one passes.'],
  record: ['Written by hcloud-warden', 'You set only `retry`.'],
};

const DEFAULTS = `## Defaults

Admission writes defaults into the absent keys of a Service that is new or becomes a LoadBalancer. Changing the settings later does not change them. A key that
[you remove](../guides/gitops.md#when-a-key-goes) gets its default again.

A default that would clash with the Service is left out, unless it makes the balancer private: the Service is then denied. An
existing balancer's own location, type, algorithm and public interface come first, and so do
[HCCM's defaults](../guides/hccm.md#hccms-defaults) for its Services.`;

const FINDINGS_INTRODUCTION = `<!-- Generated from the tables of codes in src/ by \`npm run generate:docs\`. -->

# Findings

Every finding has a stable code, to search for and filter on. Admission denies an error, unless the Service already had
it before the update or \`--enforcement\` is \`warn\`. A Service can [accept](annotations.md#accepting-warnings) a warning.
[Get started](../start.md#words-in-this-manual) explains the words.`;

/** One section of the findings page for each table of codes. */
const CODE_TABLES: readonly { title: string; note: string; codes: Readonly<Record<string, CodeInfo>> }[] = [
  {
    title: 'One Service',
    note: "From admission and `lint`. Those that compare with the Hetzner project or with the Service's previous version\ncome from admission only.",
    codes: ADMISSION_CODES,
  },
  {
    title: 'A Service in its cluster',
    note: 'These need other Services, Nodes or balancers, so `lint` and `serve --standalone` raise only those that their input shows.',
    codes: CLUSTER_CODES,
  },
  { title: 'Files', note: 'From [`lint`](lint.md) only.', codes: LINT_CODES },
  {
    title: 'A running cluster',
    note: 'From [`doctor`](doctor.md) only, which also reports the findings of admission.',
    codes: DOCTOR_CODES,
  },
];

const REASONS_INTRODUCTION = `<!-- Generated from src/core/api/reasons.ts by \`npm run generate:docs\`. -->

# Conditions and Events

The reasons are stable, to search for and filter on. [The message beside each one](../guides/troubleshooting.md) has the details and the fix.
[Get started](../start.md#words-in-this-manual) explains the words.`;

function table(head: readonly string[], rows: readonly (readonly string[])[]): string {
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

/** A table of names and summaries for each head that `headOf` gives, in the order of their first rows. */
function tablesBy<Info extends { readonly summary: string }>(
  entries: Readonly<Record<string, Info>>,
  headOf: (info: Info) => string,
): string[] {
  const rows = Object.entries(entries);
  return [...new Set(rows.map(([, info]) => headOf(info)))].map((head) =>
    table(
      [head, 'When'],
      rows.filter(([, info]) => headOf(info) === head).map(([name, { summary }]) => [`\`${name}\``, summary]),
    ),
  );
}

function keysIn(group: Group): string {
  const rows = namesInGroup(group).map((name) => {
    const { type, doc, default: fallback = '' } = ANNOTATIONS[name];
    // The introduction says how booleans, lists and durations are spelt.
    const expects = type.expects
      .replace('"true" or "false"', 'Boolean')
      .replace(/, separated by commas with no spaces| with a unit,/, '')
      .replace(/"(.+?)"/g, '`$1`');
    return [`\`${keyOf(name).replace(HETZNER_PREFIX, '')}\``, expects, fallback, doc];
  });
  const columns = [['Key', 'Value', 'Default', 'Meaning'], ...rows];
  const hasDefaults = rows.some(([, , fallback]) => fallback);
  const [head = [], ...body] = hasDefaults ? columns : columns.map((cells) => cells.toSpliced(2, 1));
  return table(head, body);
}

export function referencePage(): string {
  const variables = DEFAULT_VARIABLES.map(({ variable }) => `\`${variable.replace(VARIABLE_PREFIX, '')}\``);
  return `${[
    INTRODUCTION,
    ...Object.entries(SECTIONS).flatMap(([group, [title, note]]) => [`## ${title}`, note, keysIn(group as Group)]),
    DEFAULTS,
    `The defaults come from the chart's \`loadBalancers\`, or from these variables under \`${VARIABLE_PREFIX}\`:\n${variables.join(', ')}.\nEach fills the key of its name, and \`DISABLE_IPV6\` fills \`ipv6-disabled\`.`,
  ].join('\n\n')}\n`;
}

export function findingsPage(): string {
  const sections = CODE_TABLES.flatMap(({ title, note, codes }) => [
    `## ${title}`,
    note,
    ...tablesBy(codes, ({ severity }) => (severity === 'error' ? 'Error' : 'Warning')),
  ]);
  return `${[FINDINGS_INTRODUCTION, ...sections].join('\n\n')}\n`;
}

export function reasonsPage(): string {
  const byStatus = ({ status }: { readonly status: string }): string => `Reason for ${status}`;
  return `${[
    REASONS_INTRODUCTION,
    '## LoadBalancerReady',
    'Whether the listeners and targets are in place, healthy or not.',
    ...tablesBy(CONDITION_REASONS, byStatus),
    '## LoadBalancerHealthy',
    'Whether every listener has a target that passes its [health check](health.md).',
    ...tablesBy(HEALTH_REASONS, byStatus),
    '## Reconciling and Stalled',
    'These say that what the Service asks for is not in effect. [Helm and Flux](../guides/gitops.md) read them. Each is absent unless it is true.',
    ...tablesBy(PROGRESS_REASONS, ({ type }) => `Reason for ${type}`),
    '## Events',
    ...tablesBy(EVENT_REASONS, ({ object, type }) => `${type}, on a ${object}`),
  ].join('\n\n')}\n`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(REFERENCE_PAGE, referencePage());
  writeFileSync(FINDINGS_PAGE, findingsPage());
  writeFileSync(REASONS_PAGE, reasonsPage());
}
