import { runBalancerAction } from './balancer-actions.ts';
import { checkUnlocked, createBalancer, deleteBalancer } from './balancers.ts';
import { LOCATIONS, VAT_PERCENT } from './catalog.ts';
import { createCertificate, deleteCertificate, retryCertificate } from './certificates.ts';
import { ApiError, checkName, notFound } from './errors.ts';
import { firewallView } from './firewalls.ts';
import { checkedLabels } from './labels.ts';
import { pageOf, valuesOf } from './listing.ts';
import type { ApiRequest, Labels, Reply } from './model.ts';
import type { Project } from './project.ts';
import type { Views } from './views.ts';

interface Call {
  query: ApiRequest['query'];
  body: never;
  /** The path's last ID, and its verb if it has one. */
  id: number;
  verb: string;
  ownerId: number;
}

interface Route {
  method: string;
  pattern: RegExp;
  handle(call: Call): Reply;
}

const ok = (body: object, status = 200): Reply => ({ status, body: structuredClone(body) });

function withId<T extends { id: number }>(items: T[], id: number, kind: string): T {
  const item = items.find((candidate) => candidate.id === id);
  if (!item) throw notFound(`${kind} with ID '${id}'`);
  return item;
}

function routesOf(project: Project, views: Views): Route[] {
  const routes: Route[] = [];
  function route(method: string, template: string, handle: Route['handle']) {
    const source = template.replace('{verb}', '(?<verb>\\w+)').replace(/\{(\w+)\}/g, '(?<$1>\\d+)');
    routes.push({ method, pattern: new RegExp(`^${source}$`), handle });
  }
  function list<T extends { id: number }>(
    key: string,
    all: T[],
    query: Call['query'],
    view = (item: T): object => item,
  ) {
    const { items, meta } = pageOf(all, query);
    return ok({ [key]: items.map((item) => view(item)), meta });
  }
  function collection<T extends { id: number }>(kind: string, all: () => T[], view = (item: T): object => item) {
    route('GET', `/${kind}s`, ({ query }) => list(`${kind}s`, all(), query, view));
    route('GET', `/${kind}s/{id}`, ({ id }) => ok({ [kind]: view(withId(all(), id, kind)) }));
  }
  function update<T extends { id: number; name: string; labels: Labels }>(kind: string, all: T[], { id, body }: Call) {
    const item = withId(all, id, kind);
    const input: { name?: string; labels?: Labels } = body;
    const name = input.name ?? item.name;
    const others = all.filter((other) => other !== item);
    checkName(name, others);
    Object.assign(item, { name, labels: checkedLabels(input.labels ?? item.labels) });
    project.actions.changed(`update_${kind}`, id);
    return item;
  }
  const balancer = (id: number) => withId(project.balancers, id, 'load_balancer');
  const certificate = (id: number) => withId(project.certificates, id, 'certificate');

  collection('location', () => LOCATIONS);
  collection('load_balancer_type', () => project.types);
  collection('server', () => project.servers, views.server);
  collection('network', () => project.networks, views.network);
  collection(
    'firewall',
    () => project.firewalls,
    (firewall) => firewallView(project, firewall),
  );
  collection('certificate', () => project.certificates, views.certificate);
  collection('load_balancer', () => project.balancers, views.balancer);

  route('GET', '/pricing', () => {
    const load_balancer_types = project.types.map(({ id, name, prices }) => ({ id, name, prices }));
    return ok({
      pricing: { currency: project.settings.currency, vat_rate: VAT_PERCENT.toFixed(6), load_balancer_types },
    });
  });
  route('GET', '/actions', ({ query }) => {
    const ids = valuesOf(query, 'id');
    if (ids.length === 0) throw new ApiError(410, 'deprecated_api_endpoint', 'listing all actions was removed');
    return ok({ actions: ids.flatMap((id) => project.actions.all.get(Number(id)) ?? []) });
  });
  route('GET', '/actions/{id}', ({ id }) => ok({ action: withId([...project.actions.all.values()], id, 'action') }));
  for (const [kind, owner] of Object.entries({ load_balancer: balancer, certificate })) {
    const actions = (ownerId: number) => {
      if (ownerId) owner(ownerId);
      return [...project.actions.all.values()].filter(
        ({ resources: [{ type, id }] }) => type === kind && (!ownerId || id === ownerId),
      );
    };
    for (const base of [`/${kind}s/actions`, `/${kind}s/{ownerId}/actions`]) {
      route('GET', base, ({ ownerId, query }) => list('actions', actions(ownerId), query));
      route('GET', `${base}/{id}`, ({ ownerId, id }) => ok({ action: withId(actions(ownerId), id, 'action') }));
    }
  }

  route('POST', '/load_balancers', ({ body }) => {
    const created = createBalancer(project, body);
    return ok({ load_balancer: views.balancer(created.balancer), action: created.action }, 201);
  });
  route('PUT', '/load_balancers/{id}', (call) => {
    checkUnlocked(project, balancer(call.id));
    return ok({ load_balancer: views.balancer(update('load_balancer', project.balancers, call)) });
  });
  route('DELETE', '/load_balancers/{id}', ({ id }) => {
    const action = deleteBalancer(project, balancer(id));
    return action ? ok({ action }, 201) : { status: 204 };
  });
  route('POST', '/load_balancers/{id}/actions/{verb}', ({ id, verb, body }) =>
    ok({ action: runBalancerAction(project, balancer(id), verb, body) }, 201),
  );

  route('POST', '/certificates', ({ body }) => {
    const created = createCertificate(project, body);
    return ok({ certificate: views.certificate(created.certificate), action: created.action }, 201);
  });
  route('PUT', '/certificates/{id}', (call) =>
    ok({ certificate: views.certificate(update('certificate', project.certificates, call)) }),
  );
  route('DELETE', '/certificates/{id}', ({ id }) => {
    deleteCertificate(project, certificate(id));
    return { status: 204 };
  });
  route('POST', '/certificates/{id}/actions/retry', ({ id }) =>
    ok({ action: retryCertificate(project, certificate(id)) }, 201),
  );
  return routes;
}

/** The Cloud API behind its authentication and rate limit. */
export function cloudApi(project: Project, views: Views): (request: ApiRequest) => Reply {
  const routes = routesOf(project, views);
  return ({ method, path, query, body = {} }) => {
    try {
      const candidates = routes.filter(({ pattern }) => pattern.test(path));
      if (candidates.length === 0) throw notFound('route');
      const route = candidates.find((candidate) => candidate.method === method);
      if (!route) throw new ApiError(405, 'method_not_allowed', 'method not allowed');
      if (typeof body !== 'object' || Array.isArray(body)) throw new ApiError(400, 'json_error', 'invalid JSON');
      const { id, ownerId, verb } = route.pattern.exec(path)?.groups ?? {};
      return route.handle({ query, body: (body ?? {}) as never, id: Number(id), ownerId: Number(ownerId), verb });
    } catch (error) {
      if (error instanceof ApiError) return error.reply();
      throw error;
    }
  };
}
