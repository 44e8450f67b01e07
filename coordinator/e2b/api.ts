// E2B's REST API.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { unescape } from 'node:querystring';
import type { Caller } from '../api/gate.js';
import type { LocalApi } from '../api/local.js';
import { Refusal, unsupported } from './errors.js';
import { parsed, readJson, sendJson } from './json.js';
import type { Keys } from './keys.js';
import type { ApiCall, Routes } from './route.js';
import { SANDBOX_ROUTES } from './sandbox-routes.js';
import { TEMPLATE_ROUTES } from './template-routes.js';

export const API_ROUTES: Routes = { ...SANDBOX_ROUTES, ...TEMPLATE_ROUTES };

const PATTERNS = Object.entries(API_ROUTES).map(([route, serve]) => ({
  pattern: new RegExp(`^${route.replace('*', '(?!metrics$|tags$)([^/]+)')}$`),
  serve,
}));

const LACKING: [RegExp, what: string, instead?: string][] = [
  [
    /^(\/v\d)?\/templates/,
    'building, listing or tagging templates',
    'A template is an agent or a snapshot. Give an agent a setup script with "casulo agent put NAME --setup SCRIPT".',
  ],
  [/^\/volume/, 'volumes'],
  [/^\/secrets/, "E2B's secrets", "Give the template's agent a secret or a credential."],
  [/\/logs$/, "a sandbox's logs", '"casulo events" and the console show what happened to it.'],
  [/\/resume$/, 'this older way to resume', 'Connect to the sandbox, which resumes it.'],
];

export class RestApi {
  constructor(
    private readonly local: LocalApi,
    private readonly keys: Keys,
    /** Of sandboxes' ports. */
    private readonly domain: string,
  ) {}

  async serve(
    caller: Caller,
    request: IncomingMessage,
    response: ServerResponse,
    url: URL,
    signal: AbortSignal,
  ): Promise<void> {
    const line = `${request.method} ${url.pathname}`;
    const route = PATTERNS.find(({ pattern }) => pattern.test(line));
    if (!route) throw missing(url.pathname);
    const call: ApiCall = {
      id: unescape(route.pattern.exec(line)?.[1] ?? ''),
      idempotencyKey: String(request.headers['idempotency-key'] ?? ''),
      api: (service) => this.local.stub(service, caller, signal),
      body: (schema) => readJson(request, schema),
      query: (schema) => parsed(queryOf(url), schema),
      accessTo: ({ computer, privatePorts }) => ({
        domain: this.domain,
        envdAccessToken: this.keys.accessToken(computer?.id ?? '', caller.token.id),
        trafficAccessToken: privatePorts ? this.keys.trafficToken(computer?.id ?? '') : undefined,
      }),
    };
    const { body, status, nextToken } = (await route.serve(call)) ?? {};
    if (nextToken) response.setHeader('x-next-token', nextToken);
    sendJson(response, body, status);
  }
}

/** A name that is repeated reads as a list with commas. */
function queryOf({ searchParams }: URL): Record<string, string> {
  return Object.fromEntries([...new Set(searchParams.keys())].map((name) => [name, searchParams.getAll(name).join()]));
}

function missing(path: string): Refusal {
  const [, what, instead] = LACKING.find(([pattern]) => pattern.test(path)) ?? [];
  // Not 404, which an SDK takes to mean that a sandbox is gone.
  return what ? unsupported(what, instead) : new Refusal(400, "Casulo does not have this part of E2B's API.");
}
