import { type ParsedAnnotations, parseAnnotations } from '../annotations/parse.ts';
import type { Service } from '../api/service.ts';
import type { Snapshot } from './snapshot.ts';

/** A Service with its parsed annotations and the snapshot in which it is validated or planned. */
export interface ParsedService {
  readonly service: Service;
  /** Empty if the Service has no UID yet. */
  readonly uid: string;
  readonly parsed: ParsedAnnotations;
  readonly snapshot: Snapshot;
}

export function parseService(service: Service, snapshot: Snapshot): ParsedService {
  return { service, uid: service.metadata.uid ?? '', parsed: parseAnnotations(service), snapshot };
}
