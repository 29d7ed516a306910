import { randomBytes } from 'node:crypto';
import type { LoggedRequest, Reply } from './model.ts';
import type { Project } from './project.ts';
import { robotView } from './views.ts';

const WINDOW_SECONDS = 3600;
const BLOCK_MS = 600_000;

export const robotError = (status: number, code: string, message: string, extra = {}): Reply => ({
  status,
  body: { error: { status, code, message, ...extra } },
});

export class RobotApi {
  readonly user = '#ws+simulator';
  readonly password = randomBytes(12).toString('hex');
  limit = 200;
  readonly #project: Project;
  #served: number[] = [];
  #failedLogins = 0;
  #blockedUntil = 0;

  constructor(project: Project) {
    this.#project = project;
  }

  get blocked() {
    return Date.now() < this.#blockedUntil;
  }

  reset(limit = 200) {
    this.limit = limit;
    this.#served = [];
    this.#failedLogins = 0;
    this.#blockedUntil = 0;
  }

  handle({ method, path, token }: LoggedRequest): Reply {
    if (this.blocked) return robotError(401, 'UNAUTHORIZED', 'Blocked after three failed logins');
    if (token !== `${this.user}:${this.password}`) {
      if (++this.#failedLogins % 3 === 0) this.#blockedUntil = Date.now() + BLOCK_MS;
      return robotError(401, 'UNAUTHORIZED', 'Unauthorized');
    }
    this.#served = this.#served.filter((time) => time > Date.now() - WINDOW_SECONDS * 1000);
    if (this.#served.length >= this.limit) {
      const limits = { max_request: this.limit, interval: WINDOW_SECONDS };
      return robotError(403, 'RATE_LIMIT_EXCEEDED', 'Rate limit exceeded', limits);
    }
    this.#served.push(Date.now());

    const match = /^\/server(?:\/(\d+))?$/.exec(path);
    if (method !== 'GET' || !match) return robotError(404, 'NOT_FOUND', 'Not found');
    const servers = this.#project.robotServers
      .filter(({ number }) => !match[1] || number === Number(match[1]))
      .map((server) => ({ server: robotView(server) }));
    if (servers.length === 0) return robotError(404, 'SERVER_NOT_FOUND', 'Server not found');
    return { status: 200, body: match[1] ? servers[0] : servers };
  }
}
