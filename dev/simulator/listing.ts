import { invalid } from './errors.ts';
import { parseSelector } from './labels.ts';
import type { ApiRequest, Labels } from './model.ts';

type Query = ApiRequest['query'];

export const valuesOf = (query: Query, key: string) => [query[key] ?? []].flat().filter((value) => value !== '');

function positive(query: Query, key: string, fallback: number) {
  const value = Number(valuesOf(query, key)[0]);
  return Number.isInteger(value) && value > 0 ? value : fallback;
}

const field = (item: object, key: string) => (item as Record<string, string | number>)[key];

function sorted<T extends object>(items: T[], orders: string[]) {
  const result = [...items];
  for (const order of orders.toReversed()) {
    const [key, direction = 'asc'] = order.split(':');
    if (!/^(id|name|created|command|status|started|finished)(:asc|:desc)?$/.test(order)) {
      throw invalid('sort', 'is not a sort order');
    }
    const sign = direction === 'asc' ? 1 : -1;
    result.sort((a, b) => sign * (Number(field(a, key) > field(b, key)) - Number(field(a, key) < field(b, key))));
  }
  return result;
}

/** Filters, sorts and pages a collection. */
export function pageOf<T extends { id: number; labels?: Labels }>(all: T[], query: Query) {
  let items = all;
  for (const key of ['id', 'name', 'type', 'status']) {
    const wanted = valuesOf(query, key);
    if (wanted.length > 0) items = items.filter((item) => wanted.includes(String(field(item, key))));
  }
  for (const selects of valuesOf(query, 'label_selector').map(parseSelector)) {
    items = items.filter(({ labels }) => selects(labels ?? {}));
  }
  const page = positive(query, 'page', 1);
  const per_page = Math.min(positive(query, 'per_page', 25), 50);
  const last_page = Math.max(1, Math.ceil(items.length / per_page));
  const pagination = {
    page,
    per_page,
    previous_page: page > 1 ? page - 1 : null,
    next_page: page < last_page ? page + 1 : null,
    last_page,
    total_entries: items.length,
  };
  const ordered = sorted(items, [...valuesOf(query, 'sort'), 'id']);
  return { items: ordered.slice((page - 1) * per_page, page * per_page), meta: { pagination } };
}
