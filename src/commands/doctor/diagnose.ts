import type { OtherController } from '../../core/snapshot/other-controllers.ts';
import type { ReadError } from '../../state/read-errors.ts';
import { type ClusterRead, headerOf, type ReportHeader } from '../../state/read-once.ts';
import { checkDeletions, checkFinalizers, checkSpread, withLeader } from './controller.ts';
import { type DoctorFinding, foldEffects, groupProblems, withoutAcceptedProblems } from './findings.ts';
import { readPublicNodes } from './firewalls.ts';
import { checkCertificates } from './health.ts';
import { adviseInstall, type InstallAdvice } from './install.ts';
import { examineNodes, type NodeReport } from './nodes.ts';
import { checkHccm, findOtherControllers, otherControllerProblem } from './other-controllers.ts';
import {
  checkGoneClusters,
  checkProject,
  findUnclaimed,
  type UnclaimedBalancer,
  unclaimedProblems,
} from './project.ts';
import { checkGraceful, checkRollouts } from './rollouts.ts';
import { examineServices, type ServiceReport } from './services.ts';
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
  readonly problems: readonly DoctorFinding[];
}

export async function diagnose(read: ClusterRead): Promise<DoctorReport> {
  const clusterRead = await withLeader(read);
  const { hccm, readErrors, snapshot, budget } = clusterRead;
  const hccmProblems = await checkHccm(clusterRead);
  const otherControllers = await findOtherControllers(clusterRead);
  const admission = await examineWebhooks(clusterRead);
  const nodes = examineNodes(clusterRead);
  const publicNodes = await readPublicNodes(clusterRead);
  const services = examineServices(clusterRead, publicNodes ?? []);
  const rolloutProblems = await checkRollouts(clusterRead, admission.addsSleep ?? false);
  const unclaimedBalancers = findUnclaimed(clusterRead);
  const problems = withoutAcceptedProblems(clusterRead.services, [
    ...checkProject(clusterRead),
    ...admission.problems,
    ...(await checkSpread(clusterRead)),
    ...hccmProblems,
    ...nodes.problems,
    ...services.problems,
    ...checkFinalizers(clusterRead),
    ...checkDeletions(clusterRead, Date.now()),
    ...checkCertificates(clusterRead),
    ...checkGraceful(clusterRead),
    ...rolloutProblems,
    ...otherControllers.map(otherControllerProblem),
    ...checkGoneClusters(clusterRead),
    ...(unclaimedBalancers ?? []).flatMap(unclaimedProblems),
  ]);
  const installAdvice = await adviseInstall(
    clusterRead,
    otherControllers.map(({ name }) => name),
  );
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
    services: readErrors.hasRead('services') ? services.services : undefined,
    unclaimedBalancers,
    nodesWithoutFirewall: publicNodes?.flatMap(({ name, firewalls }) => (firewalls.length === 0 ? name : [])),
    installAdvice,
    unseen: readErrors.all.map(({ what, why }) => ({ what, why })),
    problems: groupProblems(foldEffects(problems)),
  };
}
