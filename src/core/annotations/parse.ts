import { annotationFinding } from '../api/codes.ts';
import type { Finding } from '../api/findings.ts';
import { type Service, type StringMap, tcpPorts } from '../api/service.ts';
import { listSome, plural, quote } from '../text.ts';
import {
  ANNOTATION_NAMES,
  ANNOTATIONS,
  type AnnotationName,
  keyOf,
  nameOf,
  parsePortKey,
  type Values,
} from './table.ts';
import { looksLikeKnownKey, unknownKey } from './unknown-keys.ts';
import { correction } from './value-types.ts';

export interface ParsedAnnotations {
  /** The Service-wide values that are valid. */
  readonly values: Values;
  /** The valid per-port overrides, without the Service-wide values, for each TCP port that has any. */
  readonly overrides: ReadonlyMap<number, Values>;
  /** The Service-wide values with that port's overrides laid over them. */
  forPort(port: number): Values;
  /** The full keys whose value is invalid. Read-only keys are left out, since they have a finding of their own. */
  readonly invalid: ReadonlySet<string>;
  /** Full keys listed in `hcloud-warden/defaulted`. */
  readonly defaulted: ReadonlySet<string>;
  readonly findings: readonly Finding[];
}

type MutableValues = Partial<Record<AnnotationName, unknown>>;

/** Only this many invalid keys, and this many ignored keys, get a finding of their own. */
const MAX_INVALID = 64;
const MAX_IGNORED = 16;
const MAX_ANNOTATION_KIB = 256;

export function parseAnnotations(service: Service): ParsedAnnotations {
  const annotations = service.metadata.annotations ?? {};
  const serviceWide: MutableValues = {};
  const overrides = new Map<number, MutableValues>();
  const invalid = new Set<string>();
  const findings: Finding[] = [];
  const ignored: string[] = [];
  let ports: ReadonlySet<number> | undefined;

  const read = (into: MutableValues, name: AnnotationName, key: string): void => {
    const text = annotations[key] as string;
    // HCCM treats an empty type as if the key were absent.
    if (text === '' && name === 'type') return;
    const value = ANNOTATIONS[name].type.parse(text);
    if (value !== undefined) into[name] = value;
    else if (ANNOTATIONS[name].group !== 'read-only' && invalid.add(key).size <= MAX_INVALID) {
      findings.push(invalidValue(name, key, text));
    }
  };

  for (const key in annotations) {
    const name = nameOf(key);
    if (name) read(serviceWide, name, key);
    else if (looksLikeKnownKey(key)) {
      const override = parsePortKey(key);
      ports ??= new Set(tcpPorts(service).map(({ port }) => port));
      if (override && ports.has(override.port)) {
        const into = overrides.get(override.port) ?? {};
        overrides.set(override.port, into);
        read(into, override.name, key);
      } else ignored.push(key);
    }
  }
  if (ports) findings.push(...ignoredKeys(ignored, ports, annotations));

  const values = serviceWide as Values;
  return {
    values,
    overrides: overrides as ReadonlyMap<number, Values>,
    forPort: (port) => (overrides.has(port) ? ({ ...serviceWide, ...overrides.get(port) } as Values) : values),
    invalid,
    defaulted: new Set(
      values.defaulted?.split(',', ANNOTATION_NAMES.length * 2).filter((key) => nameOf(key) ?? parsePortKey(key)),
    ),
    findings,
  };
}

/** Kubernetes applies this limit only after the mutating webhooks, which would have parsed everything by then. */
export function checkAnnotationSize({ metadata: { annotations = {} } }: Service): Finding | undefined {
  let bytes = 0;
  for (const key in annotations) bytes += key.length + Buffer.byteLength(annotations[key] ?? '');
  if (bytes <= MAX_ANNOTATION_KIB * 1024) return undefined;
  const message = `The annotations take ${Math.ceil(bytes / 1024)} KiB, and Kubernetes allows ${MAX_ANNOTATION_KIB} KiB.`;
  return annotationFinding('invalid-value', 'metadata.annotations', message, 'Shorten or remove the longest.');
}

function invalidValue(name: AnnotationName, key: string, text: string): Finding {
  const { type } = ANNOTATIONS[name];
  const meant = correction(type, text);
  const cause = type.explain?.(text);
  const why = cause ? `: ${cause}` : `. It must be ${type.expects}`;
  const message = `${text === '' ? 'An empty value' : quote(text)} would keep the balancer from being set up${why}.`;
  if (meant !== undefined) return annotationFinding('invalid-value', key, message, `Write ${quote(meant, 256)}.`);
  const example = `a value such as ${quote(type.example)}`;
  const remedy = text === '' && name !== 'name' ? `Remove the key, or write ${example}.` : `Write ${example}.`;
  return annotationFinding('invalid-value', key, message, remedy);
}

function ignoredKeys(keys: readonly string[], ports: ReadonlySet<number>, annotations: StringMap): Finding[] {
  const findings = keys.slice(0, MAX_IGNORED).map((key) => {
    const override = parsePortKey(key);
    if (!override) return unknownKey(key, annotations);
    return annotationFinding(
      'unknown-port',
      key,
      `The Service has no TCP port ${override.port}, so this is ignored.`,
      ports.size > 0 ? `Remove it, or name one of its ports: ${listSome([...ports].map(String), 5)}.` : 'Remove it.',
    );
  });
  if (keys.length > MAX_IGNORED) {
    const message = `Not listed: ${plural(keys.length - MAX_IGNORED, 'more ignored key')}.`;
    findings.push(
      annotationFinding('unknown-annotation', 'metadata.annotations', message, 'Fix those listed to see more.'),
    );
  }
  return findings;
}

/** The annotation's value as it is written, whether or not it is valid. */
export function annotationText(service: Service, name: AnnotationName): string | undefined {
  return service.metadata.annotations?.[keyOf(name)];
}

export function isControlPlane(parsed: ParsedAnnotations): boolean {
  return parsed.values.targets === 'control-plane';
}

/** No type of balancer holds more certificates. Admission denies a Service with more, and the rest are never read. */
const MAX_TLS_SECRETS = 50;

/** The Secrets from which the Service's HTTPS listeners take their certificates. */
export function tlsSecretNames(service: Service, parsed: ParsedAnnotations): string[] {
  const names = tcpPorts(service).flatMap(({ port }) => {
    const values = parsed.forPort(port);
    return values.protocol === 'https' && values['certificate-type'] !== 'managed' ? (values['tls-secret'] ?? []) : [];
  });
  return [...new Set(names)].slice(0, MAX_TLS_SECRETS);
}
