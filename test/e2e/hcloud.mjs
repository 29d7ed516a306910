// Stands in for the few commands of Hetzner's CLI that the guides and doctor print. It calls the simulator.
import { parseArgs } from 'node:util';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    overwrite: { type: 'boolean' },
    name: { type: 'string' },
    selector: { type: 'string', short: 'l' },
    output: { type: 'string', short: 'o', multiple: true },
  },
});
const [noun, verb, id, ...words] = positionals;
const kind = noun.replace('-', '_');

async function call(method, path, body) {
  const headers = { authorization: `Bearer ${process.env.HCLOUD_TOKEN}`, 'content-type': 'application/json' };
  const url = `${process.env.HCLOUD_ENDPOINT}/${kind}s${path}`;
  const reply = await fetch(url, { method, headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.status === 204 ? {} : reply.json();
}

async function relabel(change) {
  const { labels } = (await call('GET', `/${id}`))[kind];
  await call('PUT', `/${id}`, { labels: Object.fromEntries(change(Object.entries(labels))) });
}

const verbs = {
  'add-label': () => relabel((labels) => [...labels, ...words.map((word) => word.split('='))]),
  'remove-label': () => relabel((labels) => labels.filter(([key]) => !words.includes(key))),
  'disable-protection': () => call('POST', `/${id}/actions/change_protection`, { delete: false }),
  update: () => call('PUT', `/${id}`, { name: values.name }),
  delete: () => call('DELETE', `/${id}`),
  async list() {
    const reply = await call('GET', `?label_selector=${encodeURIComponent(values.selector)}`);
    for (const each of reply[`${kind}s`]) console.log(each.id);
  },
};
await verbs[verb]();
