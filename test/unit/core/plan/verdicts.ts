/** Sets Hetzner's verdicts in a scenario. `verdicts` has a status, or a status for each port, by server ID. */
export function setVerdicts(scenario, verdicts) {
  const { services, targets } = scenario.balancer;
  const withVerdict = (target) => {
    const verdict = verdicts[target.server.id] ?? verdicts.others ?? 'unknown';
    const health_status = services.map(({ listen_port }) => ({
      listen_port,
      status: typeof verdict === 'string' ? verdict : verdict[listen_port],
    }));
    return { ...target, health_status };
  };
  scenario.project.edit({ targets: targets.map(withVerdict) });
  return scenario;
}

export const HEALTHY = { others: 'healthy' };
export const UNHEALTHY = { others: 'unhealthy' };
export const LOCAL = { spec: { externalTrafficPolicy: 'Local', healthCheckNodePort: 32_000 } };
export const GRACEFUL = { 'hcloud-warden/graceful': 'true' };
