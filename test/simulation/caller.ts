import * as api from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { bare, qualified } from './names.js';
import { Machine, Process } from './scheduler.js';

export const TOKEN = 'simulated';
const TIMEOUT_MS = 5000;
const ATTEMPTS = 4;
const SERVICES = {
  agents: api.AgentServiceDefinition,
  turns: api.TurnServiceDefinition,
  computers: api.ComputerServiceDefinition,
  processes: api.ProcessServiceDefinition,
  files: api.FileServiceDefinition,
  checkpoints: api.CheckpointServiceDefinition,
  environments: api.EnvironmentServiceDefinition,
  network: api.NetworkServiceDefinition,
  fleet: api.FleetServiceDefinition,
  store: api.StoreServiceDefinition,
  tenants: api.TenantServiceDefinition,
  tokens: api.TokenServiceDefinition,
  usage: api.UsageServiceDefinition,
  events: api.EventServiceDefinition,
  erasures: api.ErasureServiceDefinition,
  keys: api.KeyServiceDefinition,
  sandboxes: api.SandboxServiceDefinition,
};

/** The chat backend's and the operator's way to whichever coordinator is active. */
export class Caller {
  private readonly stubs;
  private preferred = 0;

  constructor(
    private readonly world,
    private readonly tenant = DEFAULT_TENANT,
    private readonly token = TOKEN,
  ) {
    const process = new Process(world.scheduler, new Machine('caller'));
    const unreachable = (details) => new CasuloError('UNAVAILABLE', `No coordinator answers (${details}).`);
    this.stubs = world.coordinators.map(({ name }) => {
      const { stub } = world.network.channel(process, name, {
        unreachable,
        token,
        tenant: token === TOKEN ? tenant : '',
      });
      return Object.fromEntries(Object.entries(SERVICES).map(([key, service]) => [key, stub(service)]));
    });
  }

  /** The same token, acting in a tenant. */
  in(tenant) {
    return tenant === this.tenant ? this : new Caller(this.world, tenant, this.token);
  }

  /** Returns the answer, a stream's last message, or `{ refusal }`. */
  async ask(service, method, request, timeoutMs = TIMEOUT_MS) {
    const { world, tenant } = this;
    const about = Array.isArray(request) ? request[0] : request;
    if (method !== 'signalTurn') world.note('caller', `${method} ${JSON.stringify(about)}`);
    if (about.requestId) world.truth.askedAt.set(about.requestId, world.scheduler.now);
    const read = (message) => {
      if (this.token !== TOKEN) world.tenants.shown(tenant, message, `the answer to ${method}`);
      return qualified(tenant, message);
    };
    for (let attempt = 1; ; attempt++) {
      const index = this.preferred;
      try {
        const answer = this.stubs[index][service][method](bare(tenant, request), { timeoutMs });
        if (answer instanceof Promise) return read(await answer);
        let last = {};
        for await (const message of answer) last = read(message);
        return last;
      } catch (error) {
        const elsewhere = ['STANDBY', 'UNAVAILABLE', 'DEADLINE_EXCEEDED'].includes(error.reason);
        if (elsewhere) this.preferred = (index + 1) % this.stubs.length;
        if (attempt === ATTEMPTS || !error.retryable || error.reason === 'QUOTA_EXCEEDED') {
          world.note(
            'caller',
            `${method} ${about.turnId || about.computerId || about.sandboxId || ''} refused: ${error.reason}`,
          );
          world.invariants.refused(method, error);
          return { refusal: error.reason };
        }
      }
      await world.scheduler.sleep(attempt * 200);
    }
  }
}
