import { newSecret } from '../shared/tokens.js';
import { Agents } from './agents/agents.js';
import type { Bucket } from './bucket/bucket.js';
import { Finder } from './checkpoints/finder.js';
import { NamedCheckpoints } from './checkpoints/named.js';
import { Restores } from './checkpoints/restores.js';
import { Access } from './computers/access.js';
import { Drain } from './computers/drain.js';
import { Permitter } from './computers/permits.js';
import { type Directory, Registry } from './computers/registry.js';
import { Workers } from './computers/workers.js';
import type { Context } from './context.js';
import { Tokens } from './credentials/tokens.js';
import { Environments } from './environments/environments.js';
import type { Dial } from './nodes/node.js';
import { Nodes } from './nodes/nodes.js';
import { Placer } from './placement/placer.js';
import { Safekeeping } from './safekeeping.js';
import { openObjectStore } from './saves/open.js';
import { Turns } from './turns/turns.js';
import { Upkeep } from './upkeep.js';

/** The coordinator's logic, with no socket of its own: clock, store and network are passed in. */
export interface Core {
  context: Context;
  nodes: Nodes;
  registry: Directory;
  workers: Workers;
  access: Access;
  drain: Drain;
  agents: Agents;
  turns: Turns;
  finder: Finder;
  named: NamedCheckpoints;
  restores: Restores;
  environments: Environments;
  tokens: Tokens;
  upkeep: Upkeep;
  /** Unset if there is no object store. */
  safekeeping?: Safekeeping;
}

export async function startCore(context: Context, dial: Dial, bucket?: Bucket): Promise<Core> {
  const objects = await openObjectStore(context, bucket);
  const state = await context.store.load();
  const nodes = new Nodes(context, dial, state.nodes, !!objects);
  const registry: Registry = new Registry(context, nodes, state, (agentId) => agents.keepMsOf(agentId), objects);
  if (!objects && registry.dormant.total > 0)
    context.log.warn(
      { archived: registry.dormant.total },
      'archived computers cannot come back without --object-store',
    );
  const placer = new Placer(nodes, context.timers);
  const agents = new Agents(context.store, registry, state.agents);
  await agents.ensureDefault();
  const standInKey = await context.store.secret('stand-in-key', newSecret);
  const permits = new Permitter(agents, standInKey, context.timers.askTimeoutMs);
  const workers = new Workers({ context, nodes, registry, placer, agents, permits, objects });
  const access = new Access(context.clock, nodes, registry, workers);
  const drain = new Drain(context, placer);
  const finder = new Finder(context, nodes, registry, workers);
  const named = new NamedCheckpoints(context, agents, registry, workers);
  const restores = new Restores(agents, registry, workers, placer, finder);
  const environments = new Environments(
    context,
    { nodes, agents, registry, workers, access, finder },
    state.environments,
  );
  const turns = new Turns(context, agents, registry, workers, drain, environments);
  const tokens = new Tokens(context, state.tokens);
  const upkeep = new Upkeep(context, nodes, registry, workers, drain, agents, environments);
  const { saver } = workers;
  if (saver) saver.environmentOf = (row) => environments.servedBy(row);
  const safekeeping = saver && new Safekeeping(context, { nodes, registry, workers, environments }, saver);
  return {
    context,
    nodes,
    registry,
    workers,
    access,
    drain,
    agents,
    turns,
    finder,
    named,
    restores,
    environments,
    tokens,
    upkeep,
    safekeeping,
  };
}
