import type { ServiceController } from '../../commands/doctor/controller.ts';
import type { DoctorReport, ReportedFinding } from '../../commands/doctor/diagnose.ts';
import type { Denial, InstallAdvice } from '../../commands/doctor/install.ts';
import { variableFor } from '../../commands/doctor/install-values.ts';
import type { NodeReport } from '../../commands/doctor/nodes.ts';
import type { ServiceReport } from '../../commands/doctor/services.ts';
import { isError, withKey } from '../../core/api/findings.ts';
import { groupBy } from '../../core/group-by.ts';
import { namePorts } from '../../core/health/condition.ts';
import { listSome, plural, quote } from '../../core/text.ts';
import { describeHeader } from './report.ts';
import { columns, type Page } from './terminal.ts';

const UNKNOWN = 'unknown';
/** Without --verbose, the text shows at most this many names or commands in a list. The JSON has all of them. */
const MAX_LISTED = 8;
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
  const services = report.services?.map(({ isManaged: _, nodes, ...service }) => ({
    ...service,
    nodes: nodes?.map(({ node, isTarget, reason }) => ({ node, isTarget, reason })),
  }));
  return { ...report, nodes: report.nodes?.map(({ briefEvidence: _, ...node }) => node), services };
}

/** `only` is the Service that was asked about. */
export function describeReport(report: DoctorReport, page: Page, verbose = false, only?: string): void {
  const { services, unseen, problems } = report;
  const limit = verbose ? Number.POSITIVE_INFINITY : MAX_LISTED;
  // The errors of one Service are to fit on a screen, so its warnings are then only named.
  const named = only && !verbose && problems.some(isError) ? problems.filter((one) => !isError(one)) : [];
  for (const one of problems) if (!named.includes(one)) describeProblem(one, page, limit);
  if (named.length > 0) page.heading(`Warnings: ${[...new Set(named.map(({ code }) => code))].join(', ')}`, 'yellow');
  if (unseen.length > 0) page.heading('Could not see');
  for (const { what, why } of unseen) page.prose('  - ', `${what}: ${why}`);
  const hasTables = verbose || (problems.length === 0 && !only);
  if (hasTables) describeCluster(report, page, limit);
  if (hasTables || only) for (const service of services ?? []) describeService(service, page, limit);
  if (hasTables && !only && services?.length === 0) page.heading('No Service is of type LoadBalancer.');
  if (report.installAdvice) describeInstallAdvice(report.installAdvice, page, limit);
  page.blank();
  if (!hasTables) page.prose('', `The cluster is ${report.server}. For everything, add --verbose.`, 'dim');
  page.prose('', summaryOf(report), 'bold');
}

function describeField(page: Page, label: string, text: string): void {
  page.prose(`  ${label.padEnd(11)}`, text);
}

/** In the report, null means that there is none, and undefined means that it could not be read. */
function formatOptional<T>(value: T | null | undefined, format: (value: T) => string): string {
  if (value === undefined) return UNKNOWN;
  return value === null ? 'none' : format(value);
}

function describeCluster(report: DoctorReport, page: Page, limit: number): void {
  const { hccm, webhooks, network, budget, nodesWithoutFirewall = [], unclaimedBalancers = [] } = report;
  const expiry = webhooks?.certificateExpires ? `, certificate until ${webhooks.certificateExpires.slice(0, 10)}` : '';
  const fields = {
    HCCM:
      hccm === null
        ? 'not found'
        : formatOptional(hccm, (one) => `${one.workload}, balancer controller ${one.runsBalancers ? 'on' : 'off'}`),
    Others: report.otherControllers.map(({ name }) => name).join(', '),
    Webhooks: formatOptional(webhooks, ({ registered }) => (registered ? `registered${expiry}` : 'not registered')),
    Network: formatOptional(network, ({ id, name }) => `${quote(name)} (${id})`),
    Firewalls: nodesWithoutFirewall.length > 0 ? `none on ${listSome(nodesWithoutFirewall, limit)}` : '',
    Budget: formatOptional(budget, ({ remaining, limit }) => `${remaining} of ${limit} hourly API requests left`),
  };
  describeHeader(report, page);
  page.heading('Cluster');
  for (const [label, text] of Object.entries(fields)) if (text) describeField(page, label, text);
  if (report.nodes) describeNodes(report.nodes, page);
  if (unclaimedBalancers.length > 0) page.heading('Balancers with no Service in this cluster');
  for (const { id, name, labelledBy } of unclaimedBalancers)
    page.prose('  ', `${quote(name)} (${id}), labelled ${LABELLED_BY[labelledBy]}`);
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

function describeService(report: ServiceReport, page: Page, limit: number): void {
  const { service, owner, balancer, addresses, nodes = [], unhealthy } = report;
  page.heading(`Service ${service}`);
  describeField(page, 'Run by', OWNERS[owner]);
  if (owner === 'out-of-scope') return;
  const outline = formatOptional(balancer, (one) => `${quote(one.name)} (${one.id}), ${one.type} in ${one.location}`);
  describeField(page, 'Balancer', outline);
  describeField(page, 'Addresses', addresses.join(', ') || 'none');
  for (const isTarget of [true, false]) {
    const states = nodes.filter((state) => state.isTarget === isTarget);
    for (const [reason, same] of groupBy(states, (state) => state.reason)) {
      const names = same.map(({ node }) => node);
      describeField(page, isTarget ? 'Targets' : 'Left out', `${listSome(names, limit)}: ${reason}`);
    }
  }
  for (const [detail, same] of groupBy(unhealthy, (each) => each.detail)) {
    const [targets, ports] = [new Set(same.map(({ target }) => target)), new Set(same.map(({ port }) => port))];
    describeField(page, 'Unhealthy', `${listSome([...targets], limit)} on ${namePorts([...ports])}: ${detail}`);
  }
}

function describeProblem(problem: ReportedFinding, page: Page, limit: number): void {
  const { severity, code, objects, services, remedy, commands, effects } = problem;
  const subject = objects.length > 0 ? `: ${nameObjects(objects, limit)}` : '';
  page.heading(`${severity} ${code}${subject}`, isError(problem) ? 'red' : 'yellow');
  page.prose('  ', withKey(problem).message);
  if (services.some((service) => !objects.includes(service))) page.prose('  Affects: ', nameObjects(services, limit));
  // One effect stands for the others with its code, unless whole lists were asked for.
  for (const [first, ...others] of groupBy(effects, (one) => (limit > MAX_LISTED ? one : one.code)).values()) {
    const isNamed = first.objects.length > 0 && `${first.objects}` !== `${services}`;
    const more = others.length > 0 ? ` (And ${others.flatMap((one) => one.objects).length} more like it.)` : '';
    const label = first.code === code ? '  Such as: ' : '  Effect: ';
    page.prose(label, `${isNamed ? `${nameObjects(first.objects, limit)}: ` : ''}${first.message}${more}`);
  }
  page.prose('  Fix: ', remedy);
  // The last command stays, since a remedy may refer to it.
  const hidden = commands.length - limit + 1;
  const shown =
    hidden > 1 ? commands.toSpliced(limit - 2, hidden, `# ${hidden} more, which --verbose lists`) : commands;
  for (const command of shown) page.verbatim(`    ${command}`, 'green');
}

/** The objects of one problem are all of one kind. */
function nameObjects(objects: readonly string[], limit: number): string {
  const names = objects.map((object) => object.slice(object.indexOf('/') + 1));
  return `${objects[0]?.split('/')[0]}${names.length > 1 ? 's' : ''} ${listSome(names, limit)}`;
}

function summaryOf({ problems, unseen }: DoctorReport): string {
  const errors = problems.filter(isError).length;
  const warnings = problems.length - errors;
  const none = warnings > 0 ? 'No errors' : 'No problems';
  const counts = `${errors === 0 ? none : plural(errors, 'problem')}${warnings > 0 ? `, ${plural(warnings, 'warning')}` : ''}`;
  return `${counts}${unseen.length > 0 ? ' in what could be seen' : ''}.`;
}

function describeInstallAdvice(advice: InstallAdvice, page: Page, limit: number): void {
  const { deniedByDefault, deniedWithValues, values, commands } = advice;
  page.heading('To install');
  page.prose('  ', 'Existing Services keep running. A change to one is denied only if it adds a mistake.');
  describeDenials("With the chart's defaults", deniedByDefault, page, limit);
  describeDenials('With the values below', deniedWithValues, page, limit);
  page.blank();
  for (const { name, why } of values) page.prose('  - ', `${name}: ${why}`, 'dim');
  page.blank();
  const unknown = values.filter(({ value }) => value === undefined);
  const variables = unknown.map((each) => `, and ${variableFor(each)} to your ${each.name}`).join('');
  const token = commands.join().includes('HCLOUD_TOKEN') ? ' Set HCLOUD_TOKEN to a Read & Write token.' : '';
  const steps = `Build and push the image, as the README says. Set IMAGE to its repository${variables}.${token}`;
  page.prose('  ', `${steps} Then run this in a clone of hcloud-warden:`);
  for (const line of commands.join('\n').split('\n')) page.verbatim(`    ${line}`, 'green');
}

function describeDenials(condition: string, denials: readonly Denial[], page: Page, limit: number): void {
  const admitted = 'a new Service would be admitted if it has no annotations or is like an existing one.';
  page.prose('  ', `${condition}, ${denials.length === 0 ? admitted : 'these new Services would be denied:'}`);
  const codesOf = ({ findings }: Denial): string => [...new Set(findings.map(({ code }) => code))].join(', ');
  for (const same of groupBy(denials, (denial) => denial.service && codesOf(denial)).values()) {
    const names = same.flatMap(({ service }) => service ?? []);
    const kind = names.length > 0 ? `like ${listSome(names, limit)}` : 'with no annotations, as most charts make';
    page.prose('    - ', `one ${kind}: ${codesOf(same[0])}`);
  }
}
