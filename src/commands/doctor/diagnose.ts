import type { OtherController } from '../../core/snapshot/other-controllers.ts';
import type { ReadError } from '../../state/read-errors.ts';
import { type ClusterRead, headerOf, type ReportHeader } from '../../state/read-once.ts';
import { affects, servicesAround } from './affected.ts';
import { type ListedFinding, listFindings, withoutAcceptedProblems } from './causes.ts';
import { checkDeletions, checkFinalizers, checkSpread, withLeader } from './controller.ts';
import type { DoctorFinding } from './findings.ts';
import { readPublicNodes } from './firewalls.ts';
import { checkCertificates } from './health.ts';
import { adviseInstall, type InstallAdvice } from './install.ts';
import { examineNodes, type NodeReport } from './nodes.ts';
import { checkHccm, findOtherControllers, otherControllerProblem } from './other-controllers.ts';
import { checkGoneClusters, checkProject, findUnclaimed, type UnclaimedBalancer, unclaimedProblem } from './project.ts';
import { checkGraceful, checkRollouts } from './rollouts.ts';
import { examineService, type ServiceReport } from './services.ts';
import { examineWebhooks, type WebhookReport } from './webhooks.ts';

/** In each field, null means that there is none, and undefined means that it could not be read. */
export interface DoctorReport extends ReportHeader {
  readonly hccm: { readonly workload: string; readonly runsBalancers: boolean } | null | undefined;
  readonly otherControllers: readonly OtherController[];
  readonly webhooks: WebhookReport | undefined;
  readonly network: { readonly id: number; readonly name: string } | null | undefined;
  readonly budget: ClusterRead['budget'];
  readonly nodes: readonly NodeReport[] | undefined;
  readonly services: readonly ServiceReport[] | undefined;
  readonly unclaimedBalancers: readonly UnclaimedBalancer[] | undefined;
  /** The Nodes whose server has a public address and no Hetzner firewall. */
  readonly nodesWithoutFirewall: readonly string[] | undefined;
  /** Given only before the install. */
  readonly installAdvice: InstallAdvice | undefined;
  readonly unseen: readonly Pick<ReadError, 'what' | 'why'>[];
  readonly problems: readonly ReportedFinding[];
}

/** `services` has every Service that the problem affects, in the form of `objects`. */
export type ReportedFinding = ListedFinding & { readonly services: readonly string[] };

/** With `only`, a `namespace/name`, the report has just that Service and the problems that affect it. */
export async function diagnose(read: ClusterRead, only?: string): Promise<DoctorReport> {
  const clusterRead = await withLeader({ ...read, services: only ? servicesAround(only, read) : read.services });
  const { hccm, readErrors, snapshot, budget } = clusterRead;
  const otherControllers = await findOtherControllers(read);
  const admission = await examineWebhooks(read);
  const nodes = examineNodes(read);
  const publicNodes = await readPublicNodes(read);
  const balanced = clusterRead.services.filter(({ spec }) => spec.type === 'LoadBalancer');
  const examined = balanced.map((service) => examineService(service, clusterRead, publicNodes));
  const unclaimedBalancers = findUnclaimed(read);
  const found = withoutAcceptedProblems(read.services, [
    ...checkProject(read),
    ...admission.problems,
    ...(await checkSpread(read)),
    ...(await checkHccm(read)),
    ...nodes.problems,
    ...examined.flatMap(({ problems }) => problems),
    ...checkFinalizers(clusterRead),
    ...checkDeletions(clusterRead, Date.now()),
    ...checkCertificates(clusterRead),
    ...checkGraceful(clusterRead),
    ...otherControllers.map(otherControllerProblem),
    ...checkGoneClusters(read),
    ...(unclaimedBalancers ?? []).flatMap(unclaimedProblem),
  ]);
  found.push(...withoutAcceptedProblems(read.services, await checkRollouts(clusterRead, found, admission.addsSleep)));
  const services = examined.map(({ report }) => report).filter(({ service }) => !only || service === only);
  const isWanted = (one: DoctorFinding): boolean =>
    !only || one.objects.includes(`Service/${only}`) || services.some((report) => affects(one, report));
  const problems = listFindings(found, found.filter(isWanted)).map((one) => {
    const named = [one, ...one.effects].flatMap(({ objects }) => objects.filter((each) => each.startsWith('Service/')));
    const reached = services.flatMap((report) => (affects(one, report) ? `Service/${report.service}` : []));
    return { ...one, services: [...new Set([...named, ...reached])] };
  });
  const { network } = snapshot.cloud;
  const hasNoNetwork = snapshot.policy.network === undefined && readErrors.hasRead('settings');
  const noHccm = readErrors.hasRead('scope') ? null : undefined;
  return {
    ...headerOf(clusterRead),
    hccm: hccm ? { workload: hccm.workload, runsBalancers: hccm.runsBalancers } : noHccm,
    otherControllers,
    webhooks: admission.webhooks,
    network: hasNoNetwork ? null : network && { id: network.id, name: network.name },
    budget,
    nodes: readErrors.hasRead('nodes') ? nodes.nodes : undefined,
    services: readErrors.hasRead('services') ? services : undefined,
    unclaimedBalancers,
    nodesWithoutFirewall: publicNodes?.unfiltered,
    installAdvice: only ? undefined : await adviseInstall(read, otherControllers),
    unseen: readErrors.all.map(({ what, why }) => ({ what, why })),
    problems,
  };
}
