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

const INTRODUCTION = `<!-- Generated from src/core/annotations/table.ts by \`npm run generate:docs\`. -->

# Annotations

Keys shown without a prefix are under \`${HETZNER_PREFIX}\`, and mean what they mean to Hetzner's cloud
controller manager (HCCM). Keys under \`hcloud-warden/\`, apart from \`accept\`, work only on Services whose
balancer hcloud-warden runs.

Quote every value. The accepted spellings are HCCM's:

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
  listener: [
    'Listeners',
    'Each TCP port is one listener. `hcloud-warden/port.<port>.<key>` overrides any of these keys for one port, as in\n' +
      '`hcloud-warden/port.443.protocol: "https"`. A Service has at most one managed certificate.',
  ],
  'health-check': [
    'Health checks',
    'These can be overridden for one port in the same way. A check that follows an `https` listener speaks TLS to the\n' +
      'Node, while the traffic itself arrives as plain HTTP: set `health-check-protocol` to `http` or `tcp` there.',
  ],
  findings: [
    'Accepting warnings',
    'This works on any Service, whoever runs its balancer. [Findings](findings.md) lists the codes.',
  ],
  'read-only': ['Read-only keys', 'Nothing reads these. Adding or changing one is denied; an unchanged one passes.'],
  record: ['Written by hcloud-warden', 'A key leaves this list when you change its value.'],
};

const DEFAULTS = `## Defaults

Defaults are written when a Service is created or becomes a LoadBalancer, and fill absent keys only. A later change of
the settings leaves them as they are, and [a key that is removed](../guides/gitops.md#when-a-key-goes) gets its default again. A default that would clash with a key on the Service is
left out, unless it makes the balancer private: the Service is then denied. If the named balancer exists, its own location, type, algorithm and public interface come first. While
Hetzner does not answer, \`type\` is left for the controller to fill in. On a Service that HCCM runs,
[HCCM's own defaults](../guides/hccm.md#hccms-defaults) come first.`;

const FINDINGS_INTRODUCTION = `<!-- Generated from the tables of codes in src/ by \`npm run generate:docs\`. -->

# Findings

Every finding has a stable code, to search for and filter on. Admission denies an error, unless the Service already had
it before the update or \`--enforcement\` is \`warn\`. A Service can [accept](lint.md#accepting-a-warning) any warning, and of the
errors only \`open-to-all\`.`;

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

hcloud-warden reports on a Service in two conditions and in Events, and on a Node in Events. The
reasons are stable, to search for and filter on. The message beside each one has the details and the fix.

\`\`\`sh
kubectl get service web -o jsonpath='{.status.conditions[?(@.type=="LoadBalancerReady")]}'
kubectl events --for service/web
\`\`\``;

function table(head: readonly string[], rows: readonly (readonly string[])[]): string {
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

function keysIn(group: Group): string {
  const rows = namesInGroup(group).map((name) => {
    const { type, doc, default: fallback = '' } = ANNOTATIONS[name];
    const expects = type.expects.replace(/"(.+?)"/g, '`$1`');
    return [`\`${keyOf(name).replace(HETZNER_PREFIX, '')}\``, expects, fallback, doc];
  });
  return table(['Key', 'Value', 'Default', 'Meaning'], rows);
}

export function referencePage(): string {
  const variables = DEFAULT_VARIABLES.map(({ variable, name }) => [`\`${variable}\``, `\`${name}\``]);
  return `${[
    INTRODUCTION,
    ...Object.entries(SECTIONS).flatMap(([group, [title, note]]) => [`## ${title}`, note, keysIn(group as Group)]),
    DEFAULTS,
    table(['Variable', 'Fills'], variables),
    '## Rules',
    '[Findings](findings.md) lists what is denied and what draws a warning.',
  ].join('\n\n')}\n`;
}

export function findingsPage(): string {
  const sections = CODE_TABLES.flatMap(({ title, note, codes }) => {
    const rows = Object.entries(codes).map(([code, { severity, summary }]) => [`\`${code}\``, severity, summary]);
    return [`## ${title}`, note, table(['Code', 'Severity', 'When'], rows)];
  });
  return `${[FINDINGS_INTRODUCTION, ...sections].join('\n\n')}\n`;
}

export function reasonsPage(): string {
  const conditionTable = (reasons: typeof CONDITION_REASONS | typeof HEALTH_REASONS): string =>
    table(
      ['Reason', 'Status', 'When'],
      Object.entries(reasons).map(([reason, { status, summary }]) => [`\`${reason}\``, status, summary]),
    );
  const events = Object.entries(EVENT_REASONS).map(([reason, { object, type, summary }]) => [
    `\`${reason}\``,
    object,
    type,
    summary,
  ]);
  return `${[
    REASONS_INTRODUCTION,
    '## LoadBalancerReady',
    'The condition says that the listeners and targets are in place. It does not say that the targets are healthy.',
    conditionTable(CONDITION_REASONS),
    '## LoadBalancerHealthy',
    "The condition says whether Hetzner's health checks pass on a target of every listener.",
    conditionTable(HEALTH_REASONS),
    '## Reconciling and Stalled',
    'These say that what the Service asks for is not in effect. [Helm and Flux](../guides/gitops.md) read them. Each is absent unless it is true.',
    table(
      ['Reason', 'Condition', 'When'],
      Object.entries(PROGRESS_REASONS).map(([reason, { type, summary }]) => [`\`${reason}\``, `\`${type}\``, summary]),
    ),
    '## Events',
    table(['Reason', 'On a', 'Type', 'When'], events),
  ].join('\n\n')}\n`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  writeFileSync(REFERENCE_PAGE, referencePage());
  writeFileSync(FINDINGS_PAGE, findingsPage());
  writeFileSync(REASONS_PAGE, reasonsPage());
}
