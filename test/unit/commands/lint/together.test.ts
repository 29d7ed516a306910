import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { stringify } from 'yaml';
import { temporaryFolder } from '../../../../dev/sandbox/reaper.ts';
import { KEY } from '../../webhook/client.ts';
import { report } from './command.ts';

const LOCATION = { [`${KEY}location`]: 'nbg1' };

/** A Service that names the balancer "edge". */
function service(key, port, annotations = LOCATION) {
  const [name, namespace] = key.split('/').reverse();
  return stringify({
    apiVersion: 'v1',
    kind: 'Service',
    metadata: { name, namespace, annotations: { [`${KEY}name`]: 'edge', ...annotations } },
    spec: { type: 'LoadBalancer', selector: { app: name }, ports: [port].flat().map((each) => ({ port: each })) },
  });
}

const holder = (key, port, more = {}) => service(key, port, { ...LOCATION, 'hcloud-warden/share-with': 'b', ...more });
const guest = (key, port, more = {}) => service(key, port, more);

test.each([
  ['two name one balancer', [[service('a/z', 80), service('a/w', 81)]], ['error name-held a/w']],
  ['and in two files', [[service('a/z', 80)], [service('a/w', 81)]], ['warning name-held a/w']],
  [
    'which can be accepted',
    [[service('a/z', 80)], [service('a/w', 81, { ...LOCATION, 'hcloud-warden/accept': 'name-held' })]],
    [],
  ],
  ['one Service in two overlays', [[service('a/z', 80)], [service('a/z', 80)]], []],
  [
    'a guest needs no location, wherever its holder is',
    [[guest('b/w', 81)], [guest('b/x', 82), holder('a/z', 80)]],
    [],
  ],
  ['two guests, apart from their holder', [[guest('b/w', 81), guest('b/x', 82)], [holder('a/z', 80)]], []],
  [
    'two guests on one port',
    [[guest('b/w', 81), guest('b/x', 81)], [holder('a/z', 80)]],
    ['error shared-port-clash b/x'],
  ],
  ["the holder's port", [[holder('a/z', 80), guest('b/w', 80)]], ['error shared-port-clash b/w']],
  ['and in two files', [[holder('a/z', 80)], [guest('b/w', 80)]], ['warning shared-port-clash b/w']],
  ['a namespace that is not listed', [[holder('a/z', 80), guest('c/w', 81)]], ['error sharing-not-allowed c/w']],
  ['a namespace that is not stated', [[holder('a/z', 80), guest('w', 81)]], []],
  ['a port clash with no namespace stated', [[holder('a/z', 80), guest('w', 80)]], ['error shared-port-clash w']],
  [
    "a setting that is the holder's",
    [[holder('a/z', 80), guest('b/w', 81, { [`${KEY}type`]: 'lb21' })]],
    ['error guest-setting-differs b/w'],
  ],
  [
    'and a variable there',
    [[holder('a/z', 80, { [`${KEY}type`]: '$TYPE' }), guest('b/w', 81, { [`${KEY}type`]: 'lb21' })]],
    [],
  ],
  ['a variable for the guests', [[holder('a/z', 80, { 'hcloud-warden/share-with': '$TEAM' }), guest('b/w', 81)]], []],
  [
    'too many listeners',
    [[holder('a/z', [80, 81, 82]), guest('b/w', [83, 84, 85])]],
    ['error shared-balancer-full b/w'],
  ],
  [
    "room on the holder's type",
    [[holder('a/z', 80, { [`${KEY}type`]: 'lb21' }), guest('b/w', [81, 82, 83, 84, 85, 86])]],
    [],
  ],
  [
    'names with variables',
    [
      [
        service('a/z', 80, { ...LOCATION, [`${KEY}name`]: '$A' }),
        service('a/w', 80, { ...LOCATION, [`${KEY}name`]: '$B' }),
      ],
    ],
    [],
  ],
])('%s', async (_, files, expected) => {
  const cwd = temporaryFolder('lint-together');
  for (const [at, services] of files.entries()) writeFileSync(join(cwd, `${at}.yaml`), services.join('---\n'));
  const { findings } = await report(['.'], { cwd });
  expect(findings.map(({ severity, code, object }) => `${severity} ${code} ${object.split(' ')[1]}`)).toEqual(expected);
});
