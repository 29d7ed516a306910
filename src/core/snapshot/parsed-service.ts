import { type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import type { Service } from '../api/service.ts';
import type { Snapshot } from './snapshot.ts';

/** A Service with what has been read of it. */
export interface ParsedService {
  readonly service: Service;
  readonly uid: string;
  readonly parsed: ParsedAnnotations;
  readonly snapshot: Snapshot;
}

export function parseService(service: Service, snapshot: Snapshot): ParsedService {
  return { service, uid: service.metadata.uid ?? '', parsed: parseAnnotations(service), snapshot };
}
