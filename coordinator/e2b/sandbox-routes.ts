import { ComputerServiceDefinition, Sandbox, SandboxServiceDefinition as SANDBOXES } from '../../shared/api.js';
import { CasuloError, type Reason } from '../../shared/errors.js';
import { Refusal, refusalOf } from './errors.js';
import * as requests from './requests.js';
import type { Answer, ApiCall, Routes } from './route.js';
import { identityOf, infoOf, metricOf } from './views.js';

const opened = (call: ApiCall, sandbox = Sandbox.create()): unknown => ({
  ...identityOf(sandbox),
  ...call.accessTo(sandbox),
});

export async function sandboxOf({ api, id }: Pick<ApiCall, 'api' | 'id'>): Promise<Sandbox> {
  return (await api(SANDBOXES).getSandbox({ sandboxId: id })).sandbox ?? Sandbox.create();
}

async function create(call: ApiCall): Promise<Answer> {
  const request = { ...(await call.body(requests.NEW_SANDBOX)), requestId: call.idempotencyKey };
  const { sandbox } = await call.api(SANDBOXES).createSandbox(request);
  return { status: 201, body: opened(call, sandbox) };
}

async function connect(call: ApiCall): Promise<Answer> {
  const { timeout, memory } = await call.body(requests.CONNECT);
  const request = { sandboxId: call.id, timeout, reboot: memory === false };
  const { sandbox, resumed } = await call.api(SANDBOXES).resumeSandbox(request);
  return { status: resumed ? 201 : 200, body: opened(call, sandbox) };
}

async function list({ api, query }: ApiCall, usualStates: string[]): Promise<Answer> {
  const {
    metadata,
    state = usualStates,
    template,
    startedAfter,
    order,
    limit,
    nextToken,
  } = query(requests.SANDBOX_QUERY);
  const { sandboxes, nextPageToken } = await api(SANDBOXES).listSandboxes({
    ...{ metadata, template, sinceTime: startedAfter, oldestFirst: order === 'asc' },
    ...{ pageSize: limit, pageToken: nextToken },
    running: state.length === 1 ? state[0] === 'running' : undefined,
  });
  return { body: sandboxes.map(infoOf), nextToken: nextPageToken };
}

export const SANDBOX_ROUTES: Routes = {
  'POST /sandboxes': create,
  'POST /v2/sandboxes': create,
  'GET /sandboxes': (call) => list(call, ['running']),
  'GET /v2/sandboxes': (call) => list(call, []),
  'POST /sandboxes/*/connect': connect,
  'POST /v2/sandboxes/*/connect': connect,

  async 'GET /sandboxes/*'(call) {
    const sandbox = await sandboxOf(call);
    return { body: { ...infoOf(sandbox), ...call.accessTo(sandbox) } };
  },

  async 'DELETE /sandboxes/*'(call) {
    const { computer } = await sandboxOf(call);
    await call.api(ComputerServiceDefinition).discardComputer({ computerId: computer?.id });
  },

  async 'POST /sandboxes/*/pause'({ api, id, body }) {
    const { memory } = await body(requests.PAUSE);
    const { paused } = await api(SANDBOXES).pauseSandbox({ sandboxId: id, stop: memory === false });
    if (!paused) throw new Refusal(409, 'The sandbox is paused already.');
  },

  async 'POST /sandboxes/*/timeout'({ api, id, body }) {
    await api(SANDBOXES).setSandboxTimeout({ sandboxId: id, ...(await body(requests.TIMEOUT)) });
  },

  async 'POST /sandboxes/*/refreshes'(call) {
    const { duration } = await call.body(requests.REFRESH);
    const { computer } = await sandboxOf(call);
    if (!computer?.sandbox?.turnId) throw new Refusal(404, 'The sandbox is paused.');
    await call.api(SANDBOXES).resumeSandbox({ sandboxId: call.id, timeout: duration });
  },

  async 'PUT /sandboxes/*/network'({ api, id, body }) {
    await api(SANDBOXES).setSandboxNetwork({ sandboxId: id, network: await body(requests.NETWORK) });
  },

  async 'POST /sandboxes/*/fork'(call) {
    const { forks } = await call
      .api(SANDBOXES)
      .forkSandbox({ sandboxId: call.id, ...(await call.body(requests.FORK)) });
    const body = forks.map(({ sandbox, reason, message }) =>
      sandbox
        ? { sandbox: opened(call, sandbox) }
        : { error: { code: refusalOf(new CasuloError(reason as Reason, message))?.status, message } },
    );
    return { status: 201, body };
  },

  async 'GET /sandboxes/*/metrics'(call) {
    const { start = 0, end = Infinity } = call.query(requests.METRICS_QUERY);
    const { computer } = await sandboxOf(call);
    const { samples } = await call.api(SANDBOXES).listSandboxUsage({ sandboxId: call.id });
    const second = (time: Date | undefined): number => Math.round((time?.getTime() ?? 0) / 1000);
    const wanted = samples.filter(({ time }) => second(time) >= start && second(time) <= end);
    return { body: wanted.map((sample) => metricOf(sample, computer?.size ?? '')) };
  },
};
