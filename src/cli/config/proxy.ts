// Reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY as Go does, so that HCCM's values mean the same here.
import { isInRange } from '../../core/address.ts';
import { orUndefined } from '../../runtime/or-undefined.ts';
import { type Env, readVariable, type Setting, SettingError } from './setting.ts';

const PROXY_SCHEME = /^(https?|socks5h?):$/;

/** The proxy for requests to `endpoint`, or undefined if they go there directly. */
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
  if (
    isEncoded &&
    PROXY_SCHEME.test(url.protocol) &&
    url.hostname &&
    url.pathname.length < 2 &&
    !url.search &&
    !url.hash
  )
    return url;
  throw new SettingError(
    source,
    'expected an http, https or socks5 URL like http://user:password@proxy.example.com:3128, with the password percent-encoded',
  );
}
