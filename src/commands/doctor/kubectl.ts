import { PRODUCT } from '../../core/api/names.ts';
import type { Service } from '../../core/api/service.ts';
import { shellWord } from '../../core/text.ts';

interface Named {
  readonly metadata: Pick<Service['metadata'], 'name' | 'namespace'>;
}

/** Formats a kubectl command on one object, for the user to paste. `resource` may be plural, as it is in an API path. */
export function kubectl(verb: string, resource: string, { metadata }: Named, ...words: readonly string[]): string {
  const object = `${resource.replace(/s$/, '')}/${metadata.name}`;
  return `kubectl -n ${shellWord(metadata.namespace)} ${verb} ${[object, ...words].map(shellWord).join(' ')}`;
}

export function describePods(install: Named): string {
  return `kubectl -n ${install.metadata.namespace} describe pods -l app.kubernetes.io/name=${PRODUCT}`;
}
