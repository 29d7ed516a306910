import { decode, reusing } from './decode.ts';
import { invalidResponse } from './errors.ts';
import { PRIORITY, RequestGroup } from './rate-limit.ts';
import type { CloudApi } from './requests.ts';

interface Collection<T> {
  /** The collection's name, which is both its path and the key of the list in a reply. */
  readonly name: string;
  readonly decodeItem: (raw: T) => T;
  /** The default is `NEWEST_FIRST`. */
  readonly query?: Readonly<Record<string, string>>;
  /** The list as it was last read. Its items are kept where they are unchanged. */
  readonly last?: readonly T[] | undefined;
}

type Pagination = Partial<Record<'next_page' | 'last_page' | 'total_entries', unknown>>;

interface Page<T> {
  readonly items: readonly T[];
  readonly hasNext: boolean;
  /** The number of the last page, or 0 when Hetzner does not give it. */
  readonly lastPage: number;
  readonly total: unknown;
}

/**
 * Lists are read newest first. In the opposite order, a deletion and a creation between the reads of two pages would
 * hide an item and leave the total unchanged. In this order they can only repeat an item.
 */
export const NEWEST_FIRST = { sort: 'id:desc' };

const PAGE_SIZE = 50;
const MAX_PAGES = 400;
const LIST_ATTEMPTS = 3;
const SEQUENTIAL_PAGES = 3;
const PAGES_AT_ONCE = 6;

/** How many requests it takes to read a list of this length. */
export function pagesOf(list: readonly unknown[] | undefined): number {
  return Math.max(1, Math.ceil((list?.length ?? 0) / PAGE_SIZE));
}

/** Returns every item in order of ID, or rejects. An item missing from a partial list would be mistaken for deleted. */
export async function listAll<T extends { readonly id: number }>(
  api: CloudApi,
  collection: Collection<T>,
  signal: AbortSignal | undefined,
  group: RequestGroup = new RequestGroup(),
): Promise<T[]> {
  const isThrifty = (): boolean => api.budget.isSpent && group.priority !== PRIORITY.joiningNode;
  const reuse = reusing(collection.last, ({ id }) => id);
  const decodeItem = (raw: T): T => reuse(collection.decodeItem(raw));
  const read = (page: number): Promise<Page<T>> => readPage(api, { ...collection, decodeItem }, page, signal, group);
  for (let attempt = 0; attempt < LIST_ATTEMPTS; attempt++) {
    const items = await readPages(read, isThrifty);
    if (items) return items.sort((a, b) => a.id - b.id);
  }
  throw invalidResponse(api.describe('GET', `/${collection.name}`), 'the list kept changing while it was read');
}

/** Returns undefined if the list changed while its pages were read. */
async function readPages<T extends { readonly id: number }>(
  read: (number: number) => Promise<Page<T>>,
  isThrifty: () => boolean,
): Promise<T[] | undefined> {
  const first = await read(1);
  const pages = [first];
  // A long list read page by page would outlast the Node webhook's deadline. But it takes one request fewer.
  const concurrency = first.lastPage > SEQUENTIAL_PAGES && !isThrifty() ? PAGES_AT_ONCE : 1;
  while (pages.at(-1)?.hasNext) {
    const count = Math.max(1, Math.min(concurrency, first.lastPage - pages.length));
    pages.push(...(await Promise.all(Array.from({ length: count }, (_, at) => read(pages.length + at + 1)))));
    if (pages.some(({ total }) => total !== first.total)) return undefined;
  }
  // Concurrent pages are served in any order, so a creation could hide an item. The new item would be first in the
  // list, so reading the first page again detects that.
  if (concurrency > 1 && (await read(1)).items[0]?.id !== first.items[0]?.id) return undefined;
  const items = new Map(pages.flatMap((page) => page.items).map((item) => [item.id, item]));
  return typeof first.total === 'number' && first.total !== items.size ? undefined : [...items.values()];
}

async function readPage<T>(
  api: CloudApi,
  { name, decodeItem, query = NEWEST_FIRST }: Collection<T>,
  page: number,
  signal: AbortSignal | undefined,
  group: RequestGroup,
): Promise<Page<T>> {
  const what = api.describe('GET', `/${name}`);
  if (page > MAX_PAGES) throw invalidResponse(what, `the list is longer than ${MAX_PAGES} pages`);
  const search = new URLSearchParams({ ...query, page: `${page}`, per_page: `${PAGE_SIZE}` });
  const body = await api.read(`/${name}?${search}`, signal, group);
  const entries = body[name];
  const pagination = (body.meta as { pagination?: Pagination } | null | undefined)?.pagination;
  if (!Array.isArray(entries)) throw invalidResponse(what, `the reply has no "${name}" list`);
  if (pagination?.next_page !== null && pagination?.next_page !== page + 1) {
    throw invalidResponse(what, 'the reply does not say whether another page follows');
  }
  return {
    items: entries.map((entry) => decode(what, entry, decodeItem)),
    hasNext: pagination.next_page !== null,
    lastPage: typeof pagination.last_page === 'number' ? pagination.last_page : 0,
    total: pagination.total_entries,
  };
}
