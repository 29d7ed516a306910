import { ADOPTIONS_CONFIG_MAP } from './names.ts';
import type { Service } from './service.ts';

export function servicePath({ metadata }: Service): string {
  return `/api/v1/namespaces/${metadata.namespace}/services/${metadata.name}`;
}

export function adoptionsPath(namespace: string): string {
  return `/api/v1/namespaces/${namespace}/configmaps/${ADOPTIONS_CONFIG_MAP}`;
}
