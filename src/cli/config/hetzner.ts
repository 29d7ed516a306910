import { isInRange } from '../../core/address.ts';
import { orUndefined } from '../../core/json.ts';
import { asBoolean, type Env, readVariable, type Setting, SettingError } from './setting.ts';

/** A secret that is given as `NAME`, or as a file in `NAME_FILE`. `variable` says which of the two was set. */
export type SecretSource = { readonly variable: string } & ({ readonly value: string } | { readonly file: string });

export type HetznerSettings = ReturnType<typeof readHetznerSettings>;

const PROXY_SCHEME = /^(https?|socks5h?):$/;

export function readHetznerSettings(env: Env) {
  return {
    token: readSecret(env, 'HCLOUD_TOKEN'),
    ...readRoute(env, 'HCLOUD_ENDPOINT', 'https://api.hetzner.cloud/v1'),
    network: readNetwork(env),
    robot: readRobot(env),
  };
}

export function readNetwork(env: Env): string | undefined {
  return env.HCLOUD_NETWORK?.trim() || undefined;
}

/** As in HCCM, the variable wins over the file. */
function readSecret(env: Env, variable: string): SecretSource | undefined {
  // A Secret made with `echo` ends in a newline.
  const value = env[variable]?.trim();
  if (value) return { variable, value };
  const file = readVariable(env, `${variable}_FILE`);
  return file && { variable: file.source, file: file.text };
}

/** The error does not repeat the value, because a URL may hold a password. */
function readRoute(env: Env, variable: string, fallback: string): { endpoint: string; proxy: URL | undefined } {
  const text = env[variable] || fallback;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
    throw new SettingError(variable, `expected an http or https URL with no credentials or query, like ${fallback}`);
  }
  return { endpoint: url.href.replace(/\/+$/, ''), proxy: readProxy(env, url.href) };
}

/** As in HCCM, Robot may be enabled without credentials. IP targets are then taken from the Nodes' addresses. */
function readRobot(env: Env) {
  if (!asBoolean(readVariable(env, 'ROBOT_ENABLED'))) return undefined;
  const user = readSecret(env, 'ROBOT_USER');
  const password = readSecret(env, 'ROBOT_PASSWORD');
  if (!user !== !password) throw new SettingError('ROBOT_USER', 'set both, or neither', 'ROBOT_PASSWORD');
  return {
    ...readRoute(env, 'ROBOT_ENDPOINT', 'https://robot-ws.your-server.de'),
    credentials: user && password && { user, password },
  };
}

/**
 * The proxy for requests to `endpoint`, or undefined if they go there directly. It reads HTTPS_PROXY, HTTP_PROXY and
 * NO_PROXY as Go does, so that HCCM's values mean the same here.
 */
export function readProxy(env: Env, endpoint: string): URL | undefined {
  const url = new URL(endpoint);
  const isHttps = url.protocol === 'https:';
  const proxy = readEitherCase(env, isHttps ? 'HTTPS_PROXY' : 'HTTP_PROXY');
  const exceptions =
    readEitherCase(env, 'NO_PROXY')
      ?.text.toLowerCase()
      .split(/[\s,]+/) ?? [];
  const port = url.port || (isHttps ? '443' : '80');
  if (!proxy || exceptions.some((exception) => covers(exception, url.hostname, port))) return undefined;
  return parseProxy(proxy);
}

function readEitherCase(env: Env, name: string): Setting | undefined {
  return readVariable(env, name) ?? readVariable(env, name.toLowerCase());
}

/** `example.com` covers that host and those below it. `.example.com` and `*.example.com` cover only those below. */
function covers(exception: string, host: string, port: string): boolean {
  const address = host.replace(/^\[|\]$/g, '');
  if (exception === '*' || exception === address || isInRange(address, exception)) return true;
  const [, name = '', onlyPort = port] = /^\*?(.*?)(?::(\d+))?$/.exec(exception) ?? [];
  if (name === '' || onlyPort !== port) return false;
  return name === host || host.endsWith(name.startsWith('.') ? name : `.${name}`);
}

/** The error does not repeat the value, because it may hold a password. */
function parseProxy({ source, text }: Setting): URL {
  const url = orUndefined(() => new URL(text.includes('://') ? text : `http://${text.trim()}`));
  // Decoding fails on a stray percent sign. A path, query or fragment is usually the rest of a password.
  const isEncoded = url && orUndefined(() => decodeURIComponent(url.username + url.password)) !== undefined;
  const isOrigin = url?.hostname && url.pathname.length < 2 && !url.search && !url.hash;
  if (isEncoded && isOrigin && PROXY_SCHEME.test(url.protocol)) return url;
  throw new SettingError(
    source,
    'expected an http, https or socks5 URL like http://user:password@proxy.example.com:3128, with the password percent-encoded',
  );
}
