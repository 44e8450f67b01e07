// One run's proxy. It decides with the real policy, outlives the node agent, and ends with its container.
import { Policy } from '../../node-agent/network/policy.js';
import { RefusalReason } from '../../shared/api.js';
import { Condition } from '../../shared/condition.js';
import { parseNetwork } from '../../shared/network.js';
import { Permits } from '../../shared/node-protocol.js';
import { Process } from './scheduler.js';

const REPEAT_MS = 1000;
const NO_PERMITS = Permits.fromPartial({});

export class Proxy {
  /** Since when nothing has listened. */
  lostAt;
  /** Notified when a node agent sees that. */
  readonly missed = new Condition();
  permits;
  private network = [];
  private authorities = [];
  private policy = new Policy(parseNetwork([]), NO_PERMITS);
  private readonly process;
  private readonly changed = new Condition();
  private readonly uncollected = [];
  private losses = 0;
  private link;

  constructor(
    private readonly world,
    readonly host,
    readonly computerId,
    private readonly guest,
  ) {
    this.process = new Process(world.scheduler, host.machine);
    this.lostAt = world.scheduler.now;
  }

  listen(network) {
    if (this.losses > 0 && this.lostAt !== undefined) this.world.reach('proxy mended', this.computerId);
    this.lostAt = undefined;
    this.change({ network });
  }

  /** Its connections and counts go, and its settings stay. */
  lose() {
    this.lostAt ??= this.world.scheduler.now;
    this.losses++;
    for (const connection of this.uncollected.splice(0)) connection.lost = true;
    this.changed.notify();
  }

  /** `foreseen`: the node agent stopped the container itself, and could have collected first. */
  end(foreseen) {
    const { now } = this.world.scheduler;
    this.process.kill();
    for (const connection of this.uncollected.splice(0)) connection.lost = !foreseen || now - connection.at < 100;
  }

  /** The `Proxy` of one node agent. */
  linkTo(process, onNotice) {
    this.link = { process, onNotice };
    const pause = () => process.clock.sleep(this.world.chance.between(1, 20));
    const link = {
      setPermits: async (permits) => {
        this.world.permits.given(this, permits);
        await pause();
        const authorities = permits.credentials.flatMap(({ hosts }) => hosts);
        this.change({ permits, authorities: [...new Set([...this.authorities, ...authorities])] });
      },
      mayHaveRefused: () => false,
      collect: async () => {
        const byName = this.uncollected.splice(0).map(({ counts }) => counts);
        if (byName.length > 0) await pause();
        return { byName, byAddress: [] };
      },
      holderOf: async ({ slot }) => slot,
      close: () => undefined,
    };
    const isLost = () => this.process.alive && this.lostAt !== undefined && (this.missed.notify(), true);
    return Object.defineProperties(link, {
      permits: { get: () => this.permits },
      authorities: { get: () => this.authorities },
      lost: { get: isLost },
    });
  }

  /** As the real one's gate. `command` has its `slot`, its `env`, and in the end its `exit`. */
  async connect(target, command) {
    const { world, losses } = this;
    if (this.lostAt !== undefined) return world.connections.unheard(this);
    const { name: host, port } = target;
    const attempt = { target, at: world.scheduler.now, daemons: [this.host.process, world.active] };
    const tell = (reason, question?) => {
      const { process, onNotice } = this.link;
      const notice = { refusal: { host, port, reason, address: '' }, peer: { slot: command.slot }, question };
      process.after(1, () => world.watch(onNotice(notice)));
    };
    while (this.losses === losses && this.process.alive && !command.exit) {
      const { policy } = this;
      const decision = policy.connection(target);
      if (decision.is === 'allowed') return this.pass(attempt, command);
      const leftMs = attempt.at + policy.permits.holdMs - world.scheduler.now;
      if (decision.is === 'refused' || leftMs <= 0) {
        const { reason = RefusalReason.PENDING } = decision;
        world.connections.refused(this, attempt, reason);
        this.count({ host, port, refusals: 1, reason });
        return tell(reason);
      }
      world.connections.held(this, Object.assign(attempt, { question: decision.question }));
      tell(RefusalReason.PENDING, decision.question);
      const changed = () => this.policy !== policy || this.losses !== losses;
      await this.changed.untilAtMost(this.process.clock, Math.min(leftMs, REPEAT_MS), changed);
    }
  }

  private pass(attempt, { env }) {
    const { name, port } = attempt.target;
    // A frozen program sends no request.
    const matches = this.guest.process.awake ? this.policy.credentialsFor(name, port) : [];
    const values = matches.flatMap(({ credential: { name, standIn, value } }) => (env[name] === standIn ? value : []));
    this.world.connections.passed(this, attempt, values);
    this.count({ host: name, port, connections: 1 });
  }

  private count(counts) {
    // A lost host may still have a copy of the computer, whose connections are no turn's.
    const stray = this.world.database.computers.get(this.computerId)?.nodeId !== this.host.id;
    const connection = { counts, at: this.world.scheduler.now, stray };
    this.uncollected.push(connection);
    this.world.truth.computer(this.computerId).connections.push(connection);
  }

  private change(settings) {
    Object.assign(this, settings);
    this.policy = new Policy(parseNetwork(this.network), this.permits ?? NO_PERMITS);
    this.changed.notify();
  }
}
