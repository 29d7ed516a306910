import { afterEach, beforeEach, describe, expect, it, vi } from 'vitest';
import { hetzner, robotClient, useSimulator } from './clients.ts';

useSimulator();
beforeEach(() => vi.useFakeTimers({ toFake: ['performance'] }));
afterEach(() => vi.useRealTimers());
const HOUR_MS = 3_600_000;

describe('RobotClient', () => {
  it('lists servers, and reads Robot’s own 404 as an empty list', async () => {
    const robot = robotClient();
    expect(await robot.listServers()).toEqual([]);
    const { server_number, server_ip, server_ipv6_net, dc } = hetzner.addRobotServer({ name: 'metal' });
    expect(await robot.listServers()).toEqual([
      { server_number, server_name: 'metal', server_ip, server_ipv6_net, dc },
    ]);
  });

  it.each([{ status: 404, body: '<html>' }, { body: '{}' }, { body: '[{}]' }, { status: 503 }])(
    'does not read %j as an empty list',
    async (fault) => {
      hetzner.fault({ api: 'robot', ...fault });
      await expect(robotClient().listServers()).rejects.toMatchObject({ kind: 'transient' });
    },
  );

  it('tries a wrong password once, whoever asks and whenever', async () => {
    const robot = robotClient({ password: 'wrong' });
    const refused = () => expect(robot.listServers()).rejects.toThrow('ROBOT_PASSWORD');
    await Promise.all([refused(), refused(), refused(), refused()]);
    vi.advanceTimersByTime(100 * HOUR_MS);
    await refused();
    expect([hetzner.requests.length, hetzner.robotBlocked()]).toEqual([1, false]);
  });

  it('sends nothing for the interval that Robot names when its rate limit is exceeded', async () => {
    const robot = robotClient();
    hetzner.setRobotLimit(0);
    const limited = () => expect(robot.listServers()).rejects.toMatchObject({ code: 'RATE_LIMIT_EXCEEDED' });
    await limited();
    hetzner.setRobotLimit(200);
    vi.advanceTimersByTime(HOUR_MS - 1000);
    await limited();
    vi.advanceTimersByTime(2000);
    expect(await robot.listServers()).toEqual([]);
    expect(hetzner.requests).toHaveLength(2);
  });

  it('makes at most 70 requests in an hour of constant asking', async () => {
    const robot = robotClient();
    for (let second = 0; second < 3600; second++) {
      await robot.listServers().catch((error) => expect(error.code).toBe('budget_reserved'));
      vi.advanceTimersByTime(1000);
    }
    expect(hetzner.requests.length).toBeGreaterThan(60);
    expect(hetzner.requests.length).toBeLessThanOrEqual(70);
  });
});
