import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { PROJECT_ROOT } from '../../dev/sandbox/product.ts';

/** The code blocks of one language under a heading of a page in docs/, in their order. */
export function blocksOf(page: string, heading: string, language: 'sh' | 'yaml' = 'sh'): string[] {
  const sections = readFileSync(join(PROJECT_ROOT, 'docs', page), 'utf8').split(/^##+ /m);
  const section = sections.find((text) => text.startsWith(`${heading}\n`));
  if (!section) throw new Error(`${page} has no section "${heading}"`);
  const blocks = [...section.matchAll(/^```(\w*)\n(.*?)^```/gms)];
  return blocks.flatMap(([, written, block]) => (written === language ? block : []));
}

/** The code blocks of one language in the numbered steps of a page in docs/, without their indentation. */
export function stepsOf(page: string, language: 'sh' | 'yaml' | 'hcl' = 'sh'): string[] {
  const blocks = [
    ...readFileSync(join(PROJECT_ROOT, 'docs', page), 'utf8').matchAll(/^ {3}```(\w+)\n(.*?)^ {3}```/gms),
  ];
  return blocks.flatMap(([, written, block]) => (written === language ? block.replace(/^ {3}/gm, '') : []));
}
