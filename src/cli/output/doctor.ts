import type { ServiceController } from '../../commands/doctor/controller.ts';
import type { DoctorReport } from '../../commands/doctor/diagnose.ts';
import type { DoctorFinding } from '../../commands/doctor/findings.ts';
import type { Denial, InstallAdvice } from '../../commands/doctor/install.ts';
import { variableFor } from '../../commands/doctor/install-values.ts';
import type { NodeReport } from '../../commands/doctor/nodes.ts';
import type { ServiceReport } from '../../commands/doctor/services.ts';
import { isError, withKey } from '../../core/api/findings.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import { describeHeader } from './report.ts';
import { columns, type Page } from './terminal.ts';

const UNKNOWN = 'unknown';
/** The text shows at most this many names in a list. The JSON has all of them. */
const MAX_LISTED_NAMES = 12;
const MAX_LISTED_EFFECTS = 4;
const MAX_COLUMN_WIDTH = 24;

const OWNERS: Readonly<Record<ServiceController, string>> = {
  'hcloud-warden': 'hcloud-warden',
  hccm: 'HCCM',
  other: 'another controller',
  nobody: 'nobody',
  'out-of-scope': 'not examined: it has another class, or is opted out',
  unknown: UNKNOWN,
};
const LABELLED_BY = { 'this-cluster': 'for this cluster', 'another-cluster': 'for another cluster', hccm: 'by HCCM' };
const NO_SERVER = { found: '', absent: 'none', ambiguous: 'ambiguous', unknown: UNKNOWN, ignored: 'opted out' };

/** The report for `--format json`, without the fields that only the text needs. */
export function reportJson(report: DoctorReport): object {
  return { ...report, nodes: report.nodes?.map(({ briefEvidence: _, ...node }) => node) };
}

export function describeReport(report: DoctorReport, page: Page): void {
  const { nodes, services, unclaimedBalancers = [], unseen, problems } = report;
  describeHeader(report, page);
  describeCluster(report, page);
  if (nodes) describeNodes(nodes, page);
  if (services?.length === 0) page.heading('No Service is of type LoadBalancer.');
  for (const service of services ?? []) describeService(service, page);
  if (unclaimedBalancers.length > 0) page.heading('Balancers with no Service in this cluster');
  for (const { id, name, labelledBy } of unclaimedBalancers) {
    page.prose('  ', `${quote(name)} (${id}), labelled ${LABELLED_BY[labelledBy]}`);
  }
  if (unseen.length > 0) page.heading('Could not see');
  for (const { what, why } of unseen) page.prose('  - ', `${what}: ${why}`);
  for (const one of problems) describeProblem(one, page);
  if (report.installAdvice) describeInstallAdvice(report.installAdvice, page);
  page.heading(summaryOf(report));
}

function describeField(page: Page, label: string, text: string): void {
  page.prose(`  ${label.padEnd(11)}`, text);
}

/** In the report, null means that there is none, and undefined means that it could not be read. */
function formatOptional<T>(value: T | null | undefined, format: (value: T) => string): string {
  if (value === undefined) return UNKNOWN;
  return value === null ? 'none' : format(value);
}

function describeCluster(report: DoctorReport, page: Page): void {
  const { hccm, webhooks, network, budget, otherControllers, nodesWithoutFirewall = [] } = report;
  const expiry = webhooks?.certificateExpires ? `, certificate until ${webhooks.certificateExpires.slice(0, 10)}` : '';
  const fields = {
    HCCM:
      hccm === null
        ? 'not found'
        : formatOptional(hccm, (one) => `${one.workload}, balancer controller ${one.runsBalancers ? 'on' : 'off'}`),
    Others: otherControllers.map(({ name }) => name).join(', '),
    Webhooks: formatOptional(webhooks, ({ registered }) => (registered ? `registered${expiry}` : 'not registered')),
    Network: formatOptional(network, ({ id, name }) => `${quote(name)} (${id})`),
    Firewalls: nodesWithoutFirewall.length > 0 ? `none on ${listSome(nodesWithoutFirewall, MAX_LISTED_NAMES)}` : '',
    Budget: formatOptional(budget, ({ remaining, limit }) => `${remaining} of ${limit} hourly API requests left`),
  };
  page.heading('Cluster');
  for (const [label, text] of Object.entries(fields)) if (text) describeField(page, label, text);
}

function describeNodes(nodes: readonly NodeReport[], page: Page): void {
  page.heading(nodes.length > 0 ? 'Nodes' : 'The cluster has no Nodes.');
  if (nodes.length === 0) return;
  const rows = nodes.map(({ name, providerId, server, match }) => [
    name,
    providerId || '(empty)',
    server ? `${server.name ?? 'Robot server'} (${server.id})` : NO_SERVER[match],
  ]);
  const [head, ...lines] = columns([['NAME', 'PROVIDER ID', 'SERVER'], ...rows], MAX_COLUMN_WIDTH);
  page.verbatim(`  ${head}`, 'dim');
  for (const [at, { briefEvidence, problems }] of nodes.entries()) {
    page.verbatim(`  ${lines[at]}`);
    if (briefEvidence.length > 0) page.prose('    evidence: ', briefEvidence.join('; '), 'dim');
    if (problems.length > 0) page.prose('    problems: ', [...new Set(problems)].join(', '), 'yellow');
  }
}

function describeService({ service, owner, balancer, addresses, nodes, unhealthy }: ServiceReport, page: Page): void {
  page.heading(`Service ${service}`);
  describeField(page, 'Run by', OWNERS[owner]);
  if (owner === 'out-of-scope') return;
  const outline = formatOptional(balancer, (one) => `${quote(one.name)} (${one.id}), ${one.type} in ${one.location}`);
  describeField(page, 'Balancer', outline);
  describeField(page, 'Addresses', addresses.join(', ') || 'none');
  for (const isTarget of [true, false]) {
    const states = nodes?.filter((state) => state.isTarget === isTarget) ?? [];
    for (const reason of new Set(states.map((state) => state.reason))) {
      const names = states.filter((state) => state.reason === reason).map(({ node }) => node);
      describeField(page, isTarget ? 'Targets' : 'Left out', `${listSome(names, MAX_LISTED_NAMES)}: ${reason}`);
    }
  }
  const failures = unhealthy.map(({ target, port, detail }) => `${target} on port ${port} (${detail})`);
  if (failures.length > 0) describeField(page, 'Unhealthy', listSome(failures, MAX_LISTED_NAMES));
}

function describeProblem(problem: DoctorFinding, page: Page): void {
  const { severity, code, objects, remedy, commands, effects = [] } = problem;
  const tone = isError(problem) ? 'red' : 'yellow';
  page.heading(`${severity} ${code}${objects.length > 0 ? `: ${nameObjects(objects)}` : ''}`, tone);
  page.prose('  ', withKey(problem).message);
  for (const { objects, message } of effects.slice(0, MAX_LISTED_EFFECTS)) {
    page.prose('  Effect: ', objects.length > 0 ? `${nameObjects(objects)}: ${message}` : message);
  }
  if (effects.length > MAX_LISTED_EFFECTS) page.prose('  Effect: ', `${effects.length - MAX_LISTED_EFFECTS} more.`);
  page.prose('  Fix: ', remedy);
  for (const command of commands) page.verbatim(`    ${command}`, 'green');
}

/** The objects of one problem are all of one kind. */
function nameObjects(objects: readonly string[]): string {
  const names = objects.map((object) => object.slice(object.indexOf('/') + 1));
  return `${objects[0]?.split('/')[0]}${names.length > 1 ? 's' : ''} ${listSome(names, MAX_LISTED_NAMES)}`;
}

function summaryOf({ problems, unseen }: DoctorReport): string {
  const errors = problems.filter(isError).length;
  const warnings = problems.length - errors;
  const none = warnings > 0 ? 'No errors' : 'No problems';
  const counts = `${errors === 0 ? none : plural(errors, 'problem')}${warnings > 0 ? `, ${plural(warnings, 'warning')}` : ''}`;
  return `${counts}${unseen.length > 0 ? ' in what could be seen' : ''}.`;
}

const MAX_LISTED_SERVICES = 12;

function describeInstallAdvice(advice: InstallAdvice, page: Page): void {
  const { deniedByDefault, deniedWithValues, values, commands } = advice;
  page.heading('To install');
  page.prose('  ', 'Existing Services keep running. A change to one is denied only if it adds a mistake.');
  describeDenials("With the chart's defaults", deniedByDefault, page);
  describeDenials('With the values below', deniedWithValues, page);
  page.blank();
  for (const { name, why } of values) page.prose('  - ', `${name}: ${why}`, 'dim');
  page.blank();
  const unknown = values.map((each) =>
    each.value === undefined ? `, and ${variableFor(each)} to your ${each.name}` : '',
  );
  const token = commands.some((command) => command.includes('HCLOUD_TOKEN'))
    ? ' Set HCLOUD_TOKEN to a Read & Write token.'
    : '';
  page.prose(
    '  ',
    `Build and push the image, as the README says. Set IMAGE to its repository${unknown.join('')}.${token} Then run this in a clone of hcloud-warden:`,
  );
  for (const line of commands.join('\n').split('\n')) page.verbatim(`    ${line}`, 'green');
}

function describeDenials(condition: string, denials: readonly Denial[], page: Page): void {
  if (denials.length === 0) {
    page.prose(
      '  ',
      `${condition}, a new Service would be admitted if it has no annotations or is like an existing one.`,
    );
    return;
  }
  page.prose('  ', `${condition}, these new Services would be denied:`);
  const byCodes = new Map<string, string[]>();
  for (const { service, findings } of denials) {
    const codes = [...new Set(findings.map(({ code }) => code))].join(', ');
    if (service === null) page.prose('    - ', `one with no annotations, as most charts make: ${codes}`);
    else byCodes.set(codes, [...(byCodes.get(codes) ?? []), service]);
  }
  for (const [codes, services] of byCodes) {
    page.prose('    - ', `one like ${listSome(services, MAX_LISTED_SERVICES)}: ${codes}`);
  }
}
