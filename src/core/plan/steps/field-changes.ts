import type { Naming } from '../../api/hetzner-writes.ts';
import type { Service } from '../../api/service.ts';

/** A field that a write changes, as `plan` prints it. `before` or `after` is missing when the field is added or removed. */
export interface FieldChange {
  readonly field: string;
  readonly before?: unknown;
  readonly after?: unknown;
}

type Fields = Readonly<Record<string, unknown>>;

export function fieldChanges(before: Fields, after: Fields): FieldChange[] {
  // A user's label may have the key "constructor", which every object inherits.
  const valueIn = (fields: Fields, field: string): unknown =>
    Object.hasOwn(fields, field) ? fields[field] : undefined;
  return Object.keys({ ...before, ...after })
    .map((field) => ({ field, before: valueIn(before, field), after: valueIn(after, field) }))
    .filter((change) => JSON.stringify(change.before) !== JSON.stringify(change.after));
}

export function namingChanges({ before, after }: { readonly before: Naming; readonly after: Naming }): FieldChange[] {
  // A label with the key "name" must neither hide a rename nor look like one.
  const labels = fieldChanges(before.labels, after.labels).map((change) =>
    change.field === 'name' ? { ...change, field: 'label name' } : change,
  );
  return [...fieldChanges({ name: before.name }, { name: after.name }), ...labels];
}

export function finalizerChanges({ metadata }: Service, after: readonly string[]): FieldChange[] {
  const before = metadata.finalizers ?? [];
  return [
    ...before.filter((name) => !after.includes(name)).map((name) => ({ field: 'finalizer', before: name })),
    ...after.filter((name) => !before.includes(name)).map((name) => ({ field: 'finalizer', after: name })),
  ];
}

/** Turns nested objects into one object with dotted keys, such as `health_check.port`. */
export function flatten(value: object, prefix: string = ''): Fields {
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, inner]) =>
      inner && typeof inner === 'object' && !Array.isArray(inner)
        ? Object.entries(flatten(inner, `${prefix}${key}.`))
        : [[prefix + key, inner ?? undefined]],
    ),
  );
}
