import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { MANIFESTS, renderPlainManifests } from '../dev/sandbox/chart.ts';

for (const [name, content] of await renderPlainManifests()) await writeFile(join(MANIFESTS, name), content);
