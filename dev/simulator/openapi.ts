import { readFileSync } from 'node:fs';
import { Ajv2020 } from 'ajv/dist/2020.js';
import type { ApiRequest, Reply } from './model.ts';

type Schema = { type?: string; items?: Schema };
type Content = { required?: boolean; content?: Record<string, { schema: object }> };

interface Operation {
  parameters?: { name: string; in: string; required?: boolean; schema: Schema }[];
  requestBody?: Content;
  responses: Record<string, Content>;
}

function typed(value: string | string[], schema: Schema): unknown {
  if (schema.type === 'array') return [value].flat().map((item) => typed(item, schema.items ?? {}));
  return schema.type === 'integer' && /^-?\d+$/.test(String(value)) ? Number(value) : value;
}

/** Validates requests and replies against Hetzner's OpenAPI document. Each check returns what is wrong. */
export function openApiChecks(file: string) {
  const paths: Record<string, Record<string, Operation>> = JSON.parse(readFileSync(file, 'utf8')).paths;
  // An extract of the document may lack firewalls and prices. Listing firewalls takes the same parameters as listing
  // networks, and both have its errors. Only the body of a successful reply goes unchecked.
  const { parameters, responses } = paths['/networks'].get;
  const anyObject = { content: { 'application/json': { schema: { type: 'object' } } } };
  paths['/firewalls'] ??= { get: { parameters, responses: { ...responses, 200: anyObject } } };
  paths['/pricing'] ??= { get: { responses: { ...responses, 200: anyObject } } };
  const templates = Object.entries(paths).map(([template, operations]) => ({
    pattern: new RegExp(`^${template.replace(/\{(\w+)\}/g, '(?<$1>\\d+)')}$`),
    operations,
  }));
  // Ajv compiles a schema on first use and caches it by identity.
  const ajv = new Ajv2020({ strict: false, validateFormats: false, validateSchema: false, code: { optimize: false } });

  function check(what: string, schema: object, value: unknown) {
    const validate = ajv.compile(schema);
    return validate(value) ? [] : [ajv.errorsText(validate.errors, { dataVar: what })];
  }

  function checkBody(what: string, declared: Content | undefined, body: unknown) {
    const schema = declared?.content?.['application/json']?.schema;
    if (schema) return check(what, schema, body);
    return body === undefined ? [] : [`${what} is not expected`];
  }

  function find({ method, path }: ApiRequest) {
    const template = templates.find(({ pattern }) => pattern.test(path));
    return { operation: template?.operations[method.toLowerCase()], ids: template?.pattern.exec(path)?.groups ?? {} };
  }

  return {
    request(request: ApiRequest): string[] {
      const { operation, ids } = find(request);
      if (!operation) return ['no such operation'];
      const parameters = operation.parameters ?? [];
      const unknown = Object.keys(request.query).filter(
        (key) => !parameters.some((parameter) => parameter.in === 'query' && parameter.name === key),
      );
      const omitted = request.body === undefined && !operation.requestBody?.required;
      return [
        ...unknown.map((key) => `unknown query parameter ${key}`),
        ...parameters.flatMap(({ name, in: place, required, schema }) => {
          const value = place === 'path' ? ids[name] : request.query[name];
          if (value === undefined) return required ? [`parameter ${name} is missing`] : [];
          return check(name, schema, typed(value, schema));
        }),
        ...(omitted ? [] : checkBody('request body', operation.requestBody, request.body)),
      ];
    },

    reply(request: ApiRequest, { status, body }: Reply): string[] {
      const { operation } = find(request);
      // With `legacyDelete`, deleting a balancer answers 204 as the older API did. The document does not list that reply.
      if (!operation || (status === 204 && request.method === 'DELETE')) return [];
      const declared = operation.responses[status] ?? operation.responses[`${Math.floor(status / 100)}XX`];
      return declared ? checkBody('reply', declared, body) : [`reply status ${status} is not documented`];
    },
  };
}
