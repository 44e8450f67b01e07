// A machine with the real coordinator, wired as coordinator/index.ts and term.ts wire it.
import { agentService } from '../../coordinator/api/agent-service.js';
import { computerService } from '../../coordinator/api/computer-service.js';
import { fileService } from '../../coordinator/api/file-service.js';
import { fleetService } from '../../coordinator/api/fleet-service.js';
import { processService } from '../../coordinator/api/process-service.js';
import { turnService } from '../../coordinator/api/turn-service.js';
import { startCore } from '../../coordinator/core.js';
import { Relay } from '../../coordinator/events/relay.js';
import { nodeUnavailable } from '../../coordinator/nodes/refusals.js';
import { uplinkService } from '../../coordinator/nodes/uplink.js';
import { Store } from '../../coordinator/store/store.js';
import { Succession } from '../../coordinator/succession.js';
import * as api from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { UplinkServiceDefinition } from '../../shared/node-protocol.js';
import { Teardown } from '../../shared/teardown.js';
import { NODE_SERVICES } from './node.js';
import { Machine, Process } from './scheduler.js';
import { Hearing } from './truth.js';

export class Coordinator {
  readonly machine;
  process;
  term;

  constructor(
    private readonly world,
    readonly name,
  ) {
    this.machine = new Machine(name);
  }

  start() {
    if (this.process?.alive) return;
    const { world, name } = this;
    const process = (this.process = new Process(world.scheduler, this.machine));
    const log = world.logFor(name);
    const show = (term) => {
      this.term = term;
      const handlers = (service) => {
        if (!term) throw new CasuloError('STANDBY', 'This coordinator stands by.');
        return term.services.get(service);
      };
      world.network.listeners.set(name, { process: term?.listening ?? process, handlers });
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
      const store = await Store.open(lease.db);
      teardown.add(() => store.settled());
      const relay = new Relay(store, () => world.broker.connect(process), clock, log);
      teardown.add(() => relay.stop());
      const context = { clock, log, store, timers: world.timers };
      const hearing = new Hearing(world, process);
      const core = await startCore(context, ({ nodeId, address, term }) => {
        const unreachable = (details) => nodeUnavailable(nodeId, details);
        const { stub, close } = world.network.channel(process, address, { token: term, unreachable });
        const stubs = Object.entries(NODE_SERVICES).map(([name, service]) => [name, stub(service)]);
        return { ...Object.fromEntries(stubs), close };
      });
      teardown.add(() => core.upkeep.stop());
      const listening = process.part();
      teardown.add(() => listening.kill());
      const services = new Map([
        [api.AgentServiceDefinition, agentService(core)],
        [api.TurnServiceDefinition, hearing.turns(turnService(core))],
        [api.ComputerServiceDefinition, computerService(core)],
        [api.ProcessServiceDefinition, processService(core)],
        [api.FileServiceDefinition, fileService(core)],
        [api.FleetServiceDefinition, fleetService(core, { addresses: [], caFingerprint: '' })],
        [UplinkServiceDefinition, hearing.uplink(uplinkService(context, core.nodes, core.registry, core.reports))],
      ]);
      const holder = world.database.holder;
      return { core, services, hearing, holder, listening, finishCalls: async () => {}, stop: () => teardown.run() };
    });
  }
}
