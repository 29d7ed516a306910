import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { REASONS_PAGE, reasonsPage } from '../../scripts/generate-docs.ts';

test('the page of reasons is up to date, which `npm run generate:docs` sees to', () => {
  expect(readFileSync(REASONS_PAGE, 'utf8')).toBe(reasonsPage());
});
