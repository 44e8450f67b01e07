// A machine with the real coordinator, on a simulated database, broker and network.
import { composeCoordinator } from '../../coordinator/compose.js';
import { linkOver } from '../../coordinator/nodes/dial.js';
import { nodeUnavailable } from '../../coordinator/nodes/refusals.js';
import { Store } from '../../coordinator/store/store.js';
import { Succession } from '../../coordinator/succession.js';
import { SandboxServiceDefinition, TurnServiceDefinition } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { Teardown } from '../../shared/teardown.js';
import { TOKEN } from './caller.js';
import { watchKeys } from './keys.js';
import { Machine, Process } from './scheduler.js';
import { Hearing } from './truth.js';

const STANDBY = new CasuloError('STANDBY', 'This coordinator stands by.');
const DAY_MS = 86_400_000;
const SETTINGS = {
  token: TOKEN,
  dataDir: '/simulated',
  retention: { historyMs: 365 * DAY_MS, eventsMs: 365 * DAY_MS },
  // Their buckets fill by the real clock.
  rateLimits: { callsPerSecond: 1e9, openCalls: 1e9 },
  links: { publicUrl: new URL('http://simulated'), previewDomain: 'simulated', lifetimeMs: DAY_MS },
  joinDetails: { addresses: [], caFingerprint: '' },
  measureCall: () => () => {},
};

export class Coordinator {
  readonly machine;
  process;
  term;
  private halted = false;

  constructor(
    private readonly world,
    readonly name,
  ) {
    this.machine = new Machine(name);
  }

  /** No fault that ends will start it again. */
  halt() {
    this.halted = true;
    this.process.kill();
  }

  resume() {
    this.halted = false;
    this.start();
  }

  start() {
    if (this.process?.alive || this.halted) return;
    const { world, name } = this;
    const process = (this.process = new Process(world.scheduler, this.machine));
    const log = world.logFor(name);
    const show = (term) => {
      this.term = term;
      const offer = world.network.listen(name, term?.listening ?? process, STANDBY);
      term?.offerToCallers((service, handlers, options) => {
        if (service === TurnServiceDefinition) handlers = term.hearing.turns(handlers);
        if (service === SandboxServiceDefinition) handlers = world.sandboxes.watch(handlers, term.holder);
        offer(service, handlers, options);
      });
      term?.offerToNodes(
        (service, handlers, options) => offer(service, term.hearing.uplink(handlers), options),
        ({ certified }) => ({ caller: certified }),
      );
    };
    const campaign = () => world.database.campaign(process);
    const succession = new Succession(process.clock, log, campaign, (lease) => this.begin(process, log, lease), show);
    succession.start().catch((error) => {
      world.noteError(error);
      process.kill();
      world.scheduler.after(500, () => this.start());
    });
  }

  private begin(process, log, lease) {
    const { world } = this;
    const { clock } = process;
    return Teardown.guard(async (teardown) => {
      teardown.add(() => lease.db.destroy());
      const store = await Store.open(lease.db, world.secrets.file);
      teardown.add(() => store.settled());
      const { holder } = world.database;
      const isReplaced = () => world.database.holder !== holder;
      const dial = ({ nodeId, address, term }) => {
        const unreachable = (details) => nodeUnavailable(nodeId, details);
        const link = linkOver(world.network.channel(process, address, { token: term, unreachable }));
        return { ...link, saves: watchKeys(world, nodeId, link.saves, isReplaced) };
      };
      const bucket = world.bucket?.clientFor(process);
      const options = { ...SETTINGS, dial, bucket, broker: world.broker.clientFor(process, isReplaced) };
      const hearing = new Hearing(world, process);
      const context = { clock, log, store, timers: world.timers, publicUrl: SETTINGS.links.publicUrl };
      const parts = await composeCoordinator(context, teardown, options);
      const listening = process.part();
      teardown.add(() => listening.kill());
      return { ...parts, hearing, holder: world.database.holder, listening, stop: () => teardown.run() };
    });
  }
}
