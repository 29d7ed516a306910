import { describe, expect, test } from 'vitest';
import { checkHealth } from '../../../../src/commands/doctor/health.ts';
import { distinctTargets } from '../../../../src/core/api/targets.ts';
import { assessHealth } from '../../../../src/core/health/assess.ts';
import { healthOf } from '../../../../src/core/health/condition.ts';
import { diagnoseHealth } from '../../../../src/core/health/diagnose.ts';
import { definitionOf } from '../../../../src/core/plan/steps/table.ts';
import { parseService } from '../../../../src/core/snapshot/parsed-service.ts';
import { running } from './scenario.ts';
import { balancer, heldBy, listener, node, ON_NETWORK, service, snapshot, target } from './snapshot.ts';
import { HEALTHY, setVerdicts } from './verdicts.ts';

const UP = { status: 'healthy' };
const UNKNOWN = { status: 'unknown' };
const failing = (detail, http_status_code) => ({ status: 'unhealthy', detail, http_status_code });
const TIMEOUT = failing('layer4_timeout');
const REFUSED = failing('layer4_no_connection');
const answers = (code) => failing('unexpected_http_status', code);
const http = (fields = {}) => ({
  protocol: 'http',
  http: { domain: null, path: '/', status_codes: ['2??'], tls: false, ...fields },
});
const LOCAL = { externalTrafficPolicy: 'Local', healthCheckNodePort: 32_000 };
const NODE_CHECK = { ...http(), port: 32_000 };
const PRIVATE_ADDRESS = (ipMode) => ({ loadBalancer: { ingress: [{ ip: ON_NETWORK[0].ip, ipMode }] } });

const withVerdict = (one, verdict, port = 80) => ({ ...one, health_status: [{ listen_port: port, ...verdict }] });

/** A Service on port 80 whose targets n1, n2 and so on have these verdicts. By default its pod is on n1. */
function judge(verdicts, options = {}) {
  const {
    check,
    spec,
    status,
    annotations,
    targetPort = 8080,
    isPrivate,
    proxyprotocol = false,
    more = [],
    ...cluster
  } = options;
  const web = service('web', annotations, { spec, status, ports: [{ port: 80, nodePort: 30_080, targetPort }] });
  const live = balancer({
    labels: heldBy('web'),
    private_net: ON_NETWORK,
    services: [{ ...listener(80), proxyprotocol, health_check: { ...listener(80).health_check, ...check } }],
    targets: [...verdicts.map((verdict, at) => withVerdict(target(at + 1, isPrivate), verdict)), ...more],
  });
  const input = parseService(web, snapshot([web], [live], { nodes: 3, endpoints: ['n1'], ...cluster }));
  return {
    condition: healthOf(web, diagnoseHealth(live, assessHealth(input, live))),
    doctor: checkHealth({ input, balancer: live }),
  };
}

describe('a port with no healthy target', () => {
  // biome-ignore format: one case to a row
  test.each([
    ['no pod', [REFUSED, REFUSED], { endpoints: [] }, 'NoReadyPods', /0 of 2 targets are healthy\. The Service has no ready pod\. Check/],
    ['no pod under Local, where the NodePort drops', [TIMEOUT, TIMEOUT], { endpoints: [], spec: LOCAL }, 'NoReadyPods', /healthy\. The Service has no ready pod/],
    ['no pod, by kube-proxy', [answers(503)], { endpoints: [], spec: LOCAL, check: NODE_CHECK }, 'NoReadyPods', /no ready pod/],
    ['no pod, and a check that cannot see that', [UP, UP], { endpoints: [], check: { ...http(), port: 10_256 } }, 'NoReadyPods', /0 of 2 targets can serve/],
    ['no pod, and a check of another port', [UP, UP], { endpoints: [], check: { port: 22 } }, 'NoReadyPods', /0 of 2 targets can serve/],
    ['no pod, and a TCP check of kube-proxy', [UP], { endpoints: [], spec: LOCAL, check: { port: 32_000 } }, 'NoReadyPods', /0 of 1 target can serve/],
    ['pods elsewhere, and a check of another port', [UP], { endpoints: ['n3'], spec: LOCAL, check: { port: 22 } }, 'PodsNotOnTargets', /not targets: n3\./],
    ['pods on a Node that is no target', [TIMEOUT], { endpoints: ['n3'], spec: LOCAL }, 'PodsNotOnTargets', /not targets: n3\./],
    ["Cilium's Gateway, which fails the Node's check", [answers(503), answers(503)], { endpoints: [''], spec: LOCAL, check: NODE_CHECK }, 'TargetsFailing', /name no Node.*health-check-protocol: "tcp"/],
    ['endpoints with no Node under kube-proxy', [TIMEOUT], { endpoints: [''], spec: LOCAL }, 'TargetsFailing', /name no Node.*Give the endpoints a nodeName/],
    ['nftables mode and public targets', [REFUSED], { nodes: [node(1, { addresses: ['10.0.0.11'] })] }, 'TargetsFailing', /public address of n1.*nftables.*nodePortAddresses.*use-private-ip: "true"/],
    ['nftables mode and private targets', [REFUSED], { isPrivate: true, nodes: [node(1, { addresses: ['198.51.100.1'] })] }, 'TargetsFailing', /private address of n1.*nftables/],
    ['a refusal at the primary address', [REFUSED], { isPrivate: true, nodes: [node(1, { addresses: ['10.0.0.11'] })] }, 'TargetsFailing', /refused or closed on n1\. .*targetPort 8080/],
    ['a firewall', [TIMEOUT, TIMEOUT], {}, 'CheckTimesOut', /port 30080 time out on n1, n2\. Let the balancer reach port 30080 through the firewall/],
    ['a firewall before the Node with the pod', [TIMEOUT, answers(503)], { spec: LOCAL, check: NODE_CHECK }, 'CheckTimesOut', /port 32000 time out on n1\./],
    ['a firewall, beside a target with no verdict', [TIMEOUT, UNKNOWN], {}, 'CheckTimesOut', /no verdict on 1/],
    ['a dead private path', [TIMEOUT], { isPrivate: true }, 'CheckTimesOut', /0 of 1 target is healthy.*do not filter private networks/],
    ['the private address in the status', [TIMEOUT], { isPrivate: true, status: PRIVATE_ADDRESS('VIP') }, 'PrivateAddressInStatus', /10\.0\.0\.2.*disable-private-ingress/],
    ['that address where kube-proxy ignores it', [TIMEOUT], { isPrivate: true, status: PRIVATE_ADDRESS('Proxy') }, 'CheckTimesOut', /private interfaces/],
    ['that address with public targets', [TIMEOUT], { status: PRIVATE_ADDRESS('VIP') }, 'CheckTimesOut', /firewall/],
    ["a check of the pod's port", [TIMEOUT], { check: { port: 8080 } }, 'WrongCheckPort', /port 8080 of the Nodes.*port 30080\. Remove .*health-check-port/],
    ['a check of a closed port', [REFUSED], { check: { port: 9999 } }, 'WrongCheckPort', /where nothing answers/],
    ['a PROXY header sent to kube-proxy', [answers(400)], { spec: LOCAL, check: NODE_CHECK, proxyprotocol: true }, 'WrongCheckPort', /PROXY header/],
    ['TLS to a plain port', [failing('unspecified')], { check: http({ tls: true }) }, 'TLSMismatch', /speaks TLS to port 30080/],
    ['plain HTTP to a TLS port', [answers(400)], { check: http(), targetPort: 'https' }, 'TLSMismatch', /health-check-protocol to https/],
    ['another status', [answers(404)], { check: http() }, 'UnexpectedResponse', /accepts the status 2\?\?, but gets 404 from n1.*http-status-codes/],
    ['another status from pods that no slice lists', [answers(404)], { check: http(), endpoints: [] }, 'UnexpectedResponse', /404/],
    ['another body', [failing('unexpected_http_content')], { check: http({ response: 'ok\n' }) }, 'UnexpectedResponse', /lacks the text "ok\\n"/],
    ['a slow pod', [failing('layer7_timeout')], { check: http() }, 'CheckTimesOut', /does not answer within 10 s/],
    ['a pod on another port', [REFUSED], {}, 'TargetsFailing', /refused.*targetPort 8080/],
    ['no detail', [failing()], {}, 'TargetsFailing', /gives no cause/],
    ['unknown endpoints', [REFUSED], { endpoints: undefined }, 'TargetsFailing', /refused/],
    ['a control plane, which has no pods', [REFUSED], { endpoints: [], annotations: { 'hcloud-warden/targets': 'control-plane' } }, 'TargetsFailing', /control plane runs there/],
  ])('%s', (_name, verdicts, options, reason, message) => {
    const { condition, doctor } = judge(verdicts, options);
    expect(condition).toMatchObject({ status: 'False', reason, message: expect.stringMatching(message) });
    expect(doctor.problems).toMatchObject([{ code: 'port-down' }]);
    expect(condition.message).toContain(doctor.problems[0].remedy);
    expect(JSON.stringify([condition, doctor])).not.toMatch(/layer\d|unexpected_|unspecified|undefined/);
  });

  test('a balancer with no target is down, and doctor leaves that to its own finding', () => {
    expect(judge([])).toMatchObject({ condition: { status: 'False', reason: 'NoTargets' }, doctor: { problems: [] } });
  });
});

test('under Local a Node with no pod is no problem', () => {
  const { condition, doctor } = judge([UP, TIMEOUT], { spec: LOCAL });
  expect(condition).toMatchObject({
    status: 'True',
    message: expect.stringMatching(/1 of 2 .* meant to fail[^.]*\.$/),
  });
  expect(doctor).toEqual({ problems: [], unhealthy: [] });
});

test.each([
  ['Cluster', {}],
  ['Local, if it has a pod', { spec: LOCAL, endpoints: ['n1', 'n2'] }],
])('a dead Node is not excused under %s', (_name, options) => {
  const { condition, doctor } = judge([UP, TIMEOUT], options);
  expect(condition).toMatchObject({
    status: 'True',
    message: expect.stringContaining('on n2, while other targets answer'),
  });
  expect(doctor.problems).toMatchObject([{ code: 'targets-unhealthy', message: expect.not.stringContaining('Local') }]);
});

test.each([
  [[UNKNOWN, UNKNOWN], {}],
  [[UNKNOWN, TIMEOUT], { spec: LOCAL }],
])('no verdict is neither a pass nor a failure: %j', (verdicts, options) => {
  expect(judge(verdicts, options)).toMatchObject({ condition: { status: 'Unknown' }, doctor: { problems: [] } });
});

test('a server that is listed twice counts once, with its better verdict', () => {
  const selector = { type: 'label_selector', targets: [withVerdict(target(1), UP), withVerdict(target(2), UNKNOWN)] };
  expect(judge([TIMEOUT, TIMEOUT], { more: [selector] }).condition.message).toMatch(
    /^On port 80, 1 of 2 targets is healthy\. /,
  );
  expect(distinctTargets(balancer({ targets: [target(1), target(1), selector] }))).toHaveLength(2);
});

test('one port that is down outweighs the others, and a port with no listener is not checked', () => {
  const health_status = [80, 81].map((listen_port) => ({ listen_port, ...UP })).concat({ listen_port: 82, ...TIMEOUT });
  const live = balancer({ services: [80, 81, 82].map(listener), targets: [{ ...target(1), health_status }] });
  const conditionFor = (ports) => {
    const web = service('web', {}, { ports });
    return healthOf(web, diagnoseHealth(live, assessHealth(parseService(web, snapshot([web], [live])), live)));
  };
  expect(conditionFor([80, 81])).toMatchObject({
    status: 'True',
    message: 'On ports 80 and 81, 1 of 1 target is healthy.',
  });
  expect(conditionFor([80, 82, 83])).toMatchObject({ status: 'False', reason: 'CheckTimesOut' });
  expect(conditionFor([80, 83])).toMatchObject({ status: 'Unknown', reason: 'NotChecked' });
});

test.each([
  ['a move of the private address', 2, { 'private-ipv4': '10.0.1.5' }, true],
  ['the conversion of the only target', 1, { 'use-private-ip': 'false' }, true],
  ['the conversion of one target of two', 2, { 'use-private-ip': 'false' }, false],
])('whether %s withdraws the condition beforehand', (_name, nodes, annotations, withdraws) => {
  const scenario = setVerdicts(running({}, { network: true, nodes }), HEALTHY);
  scenario.edit('web', annotations);
  expect(scenario.plan().plan.steps.some((step) => definitionOf(step).resetsHealth(step))).toBe(withdraws);
});

test.each([
  ['on healthCheckNodePort', NODE_CHECK],
  ['on the NodePort', {}],
])('endpoints that name no Node leave a Service healthy whose targets pass %s', (_name, check) => {
  const { condition, doctor } = judge([UP, UP, UP], { endpoints: [''], spec: LOCAL, check });
  expect([condition.status, condition.message, doctor.problems]).toEqual([
    'True',
    'On port 80, 3 of 3 targets are healthy.',
    [],
  ]);
});
