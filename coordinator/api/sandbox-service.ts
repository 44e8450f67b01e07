import { type Sandbox, SandboxEnd, type SandboxNetwork, type SandboxServiceDefinition } from '../../shared/api.js';
import { toMs } from '../../shared/clock.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Duration } from '../../shared/generated/google/protobuf/duration.js';
import { LIMITS } from '../../shared/limits.js';
import { rangeOf } from '../../shared/ranges.js';
import { checkNetworkEntries, termsOf } from '../agents/edit.js';
import { checkEnv, checkOptionalText, checkText, invalid } from '../checks.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import type { Links, LinkSettings } from '../links/links.js';
import { listSandboxes } from '../sandboxes/list.js';
import { checkMetadata } from '../sandboxes/metadata.js';
import type { ComputerRow } from '../store/rows.js';
import type { Caller, Served } from './gate.js';

export const USUAL_TIMEOUT_MS = 5 * 60_000;

export function sandboxService(
  { context, agents, registry, sandboxes }: Core,
  links: Links,
): Served<SandboxServiceDefinition> {
  const get = ({ sandboxId }: { sandboxId: string }, { tenant }: Caller): Promise<Computer> =>
    sandboxes.get(tenant, checkText('sandbox_id', sandboxId));

  function view(row: ComputerRow): Partial<Sandbox> {
    const { metadata, network, autoResume, privatePorts } = row.sandbox ?? {};
    const agent = agents.find(row);
    const own = { metadata, network, autoResume, privatePorts, diskBytes: agent && termsOf(agent).diskBytes };
    return { id: row.conversationId, computer: registry.view(row), ...own };
  }

  return {
    async createSandbox({ template, metadata, env, autoResume, privatePorts, requestId, ...request }, signal, caller) {
      checkOptionalText('template', template);
      checkOptionalText('request_id', requestId);
      checkMetadata(metadata);
      checkEnv('env', env);
      if (request.atTimeout === SandboxEnd.UNRECOGNIZED) throw invalid('at_timeout must be DISCARD, PAUSE or STOP.');
      const wanted = {
        ...{ template, metadata, autoResume, privatePorts },
        timeoutMs: checkTimeout(request.timeout),
        atTimeout: request.atTimeout === SandboxEnd.UNSPECIFIED ? SandboxEnd.DISCARD : request.atTimeout,
        network: checkNetwork(request.network),
        env: Object.keys(env).length > 0 ? env : undefined,
      };
      return { sandbox: view((await sandboxes.create(caller, wanted, requestId, signal)).row) };
    },

    async forkSandbox({ sandboxId, count, timeout }, signal, caller) {
      const { forks: most } = LIMITS.sandboxes;
      if (count > most) throw invalid(`count is ${count}, and the limit is ${most}.`);
      const wanted = { count: count || 1, timeoutMs: checkTimeout(timeout) };
      const outcomes = await sandboxes.fork(caller, checkText('sandbox_id', sandboxId), wanted, signal);
      const forks = outcomes.map((outcome) => {
        if (outcome.status === 'fulfilled') return { sandbox: view(outcome.value.row) };
        const err: unknown = outcome.reason;
        if (err instanceof CasuloError) return { reason: err.reason, message: err.message };
        context.log.error({ err }, 'a fork failed');
        return { reason: 'INTERNAL', message: 'The fork failed. The log says why.' };
      });
      return { forks };
    },

    getSandbox: async (request, _, caller) => ({ sandbox: view((await get(request, caller)).row) }),

    async listSandboxes(request, _, { tenant }) {
      checkMetadata(request.metadata);
      checkOptionalText('template', request.template);
      const { rows, nextPageToken } = await listSandboxes(context.store, tenant, request);
      return { sandboxes: rows.map(view), nextPageToken };
    },

    pauseSandbox: async (request, _, caller) => ({
      paused: await sandboxes.pause(await get(request, caller), request.stop),
    }),

    async resumeSandbox(request, signal, caller) {
      const [timeoutMs, computer] = [checkTimeout(request.timeout), await get(request, caller)];
      const found = await sandboxes.resume(computer, caller, timeoutMs, signal, request.reboot);
      return { sandbox: view(computer.row), resumed: !!found, explanation: found?.explanation };
    },

    async setSandboxTimeout(request, _, caller) {
      const timeoutMs = checkTimeout(request.timeout);
      await sandboxes.setTimeout(await get(request, caller), timeoutMs);
      return {};
    },

    async setSandboxNetwork(request, _, caller) {
      const network = checkNetwork(request.network);
      await sandboxes.setNetwork(await get(request, caller), network);
      return {};
    },

    listSandboxUsage: async (request, _, caller) => ({ samples: (await get(request, caller)).meter.samples }),

    getE2bAddresses() {
      const [{ publicUrl }, domain] = [links.settings, portDomainOf(links.settings)];
      return { apiUrl: new URL('e2b', publicUrl).href, sandboxUrl: publicUrl.href.replace(/\/$/, ''), domain };
    },
  };
}

export function portDomainOf({ publicUrl, previewDomain }: LinkSettings): string {
  return publicUrl.port ? `${previewDomain}:${publicUrl.port}` : previewDomain;
}

/** In milliseconds. */
function checkTimeout(timeout: Duration | undefined): number {
  const [ms, { timeoutDays }] = [timeout ? toMs(timeout) : USUAL_TIMEOUT_MS, LIMITS.sandboxes];
  if (ms >= 0 && ms <= timeoutDays * 86_400_000) return ms;
  throw invalid(`timeout must be from zero to ${timeoutDays} days.`);
}

/** Undefined if it changes nothing. */
function checkNetwork(network: SandboxNetwork | undefined): SandboxNetwork | undefined {
  const { allow = [], deny = [] } = network ?? {};
  checkNetworkEntries([...allow, ...deny]);
  const wrong = deny.find((entry) => !rangeOf(entry.trim()));
  if (wrong !== undefined)
    throw invalid(
      `${quoted(wrong)} is denied, but only an address or a range can be. To keep names out, deny 0.0.0.0/0 and allow the others.`,
    );
  return allow.length + deny.length > 0 ? { allow, deny } : undefined;
}
