// The environments of the agent `built`: a backend that keeps changing them, and what must hold of their builds.
import { BuildState, ComputerState } from '../../shared/api.js';
import { isForking } from './sandboxes.js';
import { sha256 } from '../../shared/tokens.js';
import { lastNodeOf } from './causes.js';
import { BROWSER_PROFILE, listOf } from './snapshots.js';

export const SECRET = 'secret-value';

export class Builds {
  /** By its hash: each source that the agent was given, as a `script` or a `checkpoint`. */
  private readonly sources = new Map();
  /** By build: the `guest` of its script's latest run, and once it is ready its `list` of files. */
  private readonly known = new Map();
  /** The builds that have served, oldest first, each `until` the next was ready. */
  private readonly served = [];

  constructor(private readonly world) {}

  /** Some changes come during a build, and some builds are asked for again. */
  async keepChanging() {
    const { world } = this;
    const { chance, caller, scheduler } = world;
    for (let count = 1; !world.calm; count++) {
      const next = count === 1 ? 'setup' : chance.weighted({ setup: 6, checkpoint: 3, again: 2, none: 1 });
      const checkpoint = chance.pick(
        [...world.database.checkpoints.values()].filter((row) => !row.gone && !isForking(row)),
      )?.name;
      if (next === 'again')
        await caller.ask('environments', 'rebuildEnvironment', { agentId: 'built', requestId: `rebuild${count}` });
      else if (next === 'none') await this.put({});
      else await this.put(next === 'checkpoint' && checkpoint ? { checkpoint } : { script: this.newScript(count) });
      if (chance.odds(0.5)) await caller.ask('environments', 'watchEnvironment', { agentId: 'built' });
      await scheduler.sleep(chance.between(300, chance.pick([2000, 12_000])));
    }
  }

  /** A script that is run again, on its own computer or another, must have lost the first. */
  scriptRan(computerId, guest) {
    const { world } = this;
    const { buildId } = world.database.computers.get(computerId);
    const earlier = this.known.get(buildId);
    if (earlier) {
      world.check(this.wasLost(earlier), 'builds', `the script of ${buildId} ran again`);
      world.reach('script ran again', buildId);
    }
    this.known.set(buildId, { computerId, guest });
  }

  nodeLost(nodeId) {
    for (const run of this.known.values())
      run.nodeWasLost ||= this.world.database.computers.get(run.computerId)?.nodeId === nodeId;
  }

  changed(row, before) {
    const { world } = this;
    const { buildId, state } = row;
    const { script, checkpoint } = this.sources.get(row.source);
    const builds = [...world.database.builds.values()];
    if (!before && builds.at(-2)?.state === BuildState.BUILDING) world.reach('change during a build');
    if (state === BuildState.BUILDING) return;
    world.check(before.state === BuildState.BUILDING, 'builds', `${buildId} ended twice`);
    const fails = script && (script.ending !== 'succeed' || script.writes.includes(SECRET));
    const computers = [...world.database.computers.values()].filter((each) => each.buildId === buildId);
    if (state === BuildState.FAILED) {
      const died = computers.some(({ id }) => world.truth.computer(id).runs.some(({ fates }) => fates.size > 0));
      const gone = checkpoint && [...world.database.checkpoints.values()].find(({ name }) => name === checkpoint).gone;
      const full = world.reached.has('full pool') && /pool is full/.test(row.error);
      const damaged = world.bucket?.damaged.size > 0 && /missing|damaged/.test(row.error);
      return world.check(
        fails || died || gone || full || damaged || world.erasures.dooms(row),
        'builds',
        `${buildId} failed for no reason: ${row.error}`,
      );
    }
    const { id, nodeId } = computers.at(-1);
    // It went with its node as it was finished, just as it could have a moment later.
    if (!nodeId) return;
    if (world.truth.removed.has(nodeId) && !world.host(nodeId).pool.filesOf(id)) return;
    const list = listOf(world.host(nodeId).pool.filesOf(id) ?? ['no disk']);
    if (checkpoint) world.checkpoints.requireFiles({ name: checkpoint }, list, 'builds', 'the environment from');
    else {
      const whole = list === listOf(script.writes.filter((path) => path !== BROWSER_PROFILE));
      world.check(whole && !fails, 'builds', `${buildId} is ready with [${list}]`);
    }
    world.reach(`environment from a ${checkpoint ? 'checkpoint' : 'script'}`, buildId);
    if (this.served.length > 0) this.served.at(-1).until = world.scheduler.now;
    this.served.push({ list, until: Infinity });
  }

  /** A new computer of the agent has the files of a build that served at some time since its turn was asked for. */
  computerChanged(row, before) {
    const { world } = this;
    if (row.agentId !== 'built' || row.fork || before?.eventSequence || !row.eventSequence) return;
    const [{ list }] = world.truth.computer(row.id).versions;
    const turns = world.truth.begins(row).filter(({ turnId }) => !world.database.turns.has(turnId));
    const askedAt = turns.map(({ turnId }) => world.truth.turn(turnId).askedAt);
    const since = row.sandbox ? world.truth.askedAt.get(row.conversationId) : Math.min(...askedAt);
    const fits = this.served.some((build) => build.list === list && build.until >= since);
    world.check(fits || (list === '' && this.sources.has('none')), 'builds', `${row.id} started with [${list}]`);
    if (list && world.host(row.nodeId).docker.containers.get(row.id)?.warm) world.reach('warm environment taken');
  }

  /** Whether a hidden computer has a reason to stay. */
  isNeeded({ id, purpose, buildId, nodeId }) {
    const { computers, checkpoints, environments } = this.world.database;
    if (purpose === 'checkpoints') return [...checkpoints.values()].some((each) => each.holderId === id && !each.gone);
    const copies = [...computers.values()].filter(
      (each) => each.buildId === buildId && each.nodeId === nodeId && each.state !== ComputerState.DISCARDED,
    );
    return (
      purpose === 'environment' && environments.some(({ servingId }) => servingId === buildId) && copies.length < 2
    );
  }

  private wasLost({ computerId, guest, nodeWasLost }) {
    const { truth, database } = this.world;
    return (
      guest.fates.size > 0 ||
      nodeWasLost ||
      truth.removed.has(lastNodeOf(this.world, database.computers.get(computerId)))
    );
  }

  private newScript(count) {
    const { chance } = this.world;
    const extra = chance.weighted({ [BROWSER_PROFILE]: 6, [SECRET]: 1 });
    const ending = chance.weighted({ succeed: 6, fail: 1 });
    return {
      ms: chance.between(50, chance.pick([1000, 5000])),
      ending,
      writes: [`tool${count}`, extra, `last${count}`],
    };
  }

  put(source) {
    const [setup, checkpoint] = [source.script ? JSON.stringify(source.script) : '', source.checkpoint ?? ''];
    this.sources.set(setup || checkpoint ? sha256(JSON.stringify([setup, checkpoint])) : 'none', source);
    const agent = { id: 'built', setup, checkpoint, secretEnv: { KEY: SECRET } };
    return this.world.caller.ask('agents', 'putAgent', { agent, updateMask: ['setup', 'checkpoint', 'secret_env'] });
  }
}
