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
import { Erasures } from './erasure/erasures.js';
import type { Parts } from './erasure/steps.js';
import { Gateways } from './links/gateways.js';
import type { Dial } from './nodes/node.js';
import { Nodes } from './nodes/nodes.js';
import { Placer } from './placement/placer.js';
import { Safekeeping } from './safekeeping.js';
import { Sandboxes } from './sandboxes/sandboxes.js';
import { openObjectStore } from './saves/open.js';
import { Tenants } from './tenants/tenants.js';
import { Turns } from './turns/turns.js';
import { Upkeep } from './upkeep.js';
import { UsageSums } from './usage.js';
import { Webhooks } from './webhooks/webhooks.js';

/** The coordinator's logic, with no socket of its own: clock, store and network are passed in. */
export interface Core {
  context: Context;
  tenants: Tenants;
  nodes: Nodes;
  gateways: Gateways;
  registry: Directory;
  workers: Workers;
  access: Access;
  drain: Drain;
  agents: Agents;
  turns: Turns;
  finder: Finder;
  named: NamedCheckpoints;
  restores: Restores;
  sandboxes: Sandboxes;
  environments: Environments;
  tokens: Tokens;
  usage: UsageSums;
  webhooks: Webhooks;
  erasures: Erasures;
  upkeep: Upkeep;
  /** Unset if there is no object store. */
  safekeeping?: Safekeeping;
}

export async function startCore(
  context: Context,
  dial: Dial,
  bucket?: Bucket,
  broker?: Parts['broker'],
): Promise<Core> {
  const objects = await openObjectStore(context, bucket);
  const state = await context.store.load();
  const tenants = await Tenants.open(context, state);
  const nodes = new Nodes(context, dial, state.nodes, !!objects);
  const registry: Registry = new Registry(context, nodes, tenants, state, (agent) => agents.keepMsOf(agent), objects);
  if (!objects && registry.dormant.total > 0)
    context.log.warn(
      { archived: registry.dormant.total },
      'archived computers cannot come back without --object-store',
    );
  const placer = new Placer(nodes, context.timers, tenants);
  const agents = new Agents(context, tenants, registry, state.agents);
  for (const id of tenants.ids()) await agents.ensureDefault(tenants.get(id));
  const standInKey = await context.store.secret('stand-in-key', newSecret);
  const permits = new Permitter(agents, standInKey, context.timers.askTimeoutMs);
  const workers = new Workers({ context, nodes, registry, placer, agents, tenants, permits, objects });
  const access = new Access(context.clock, nodes, registry, workers);
  const drain = new Drain(context, placer);
  const finder = new Finder(context, nodes, registry, workers);
  const named = new NamedCheckpoints(context, agents, registry, workers);
  const restores = new Restores(agents, registry, workers, placer, finder);
  const environments = new Environments(
    context,
    { nodes, tenants, agents, registry, workers, access, finder },
    state.environments,
  );
  const turns = new Turns(context, tenants, agents, registry, workers, drain, environments);
  const sandboxes = new Sandboxes(
    context,
    { tenants, agents, registry, workers, turns, named, restores },
    await context.store.secret('sandbox-key', newSecret),
    state.checkpoints,
  );
  const tokens = new Tokens(context, state.tokens);
  const upkeep = new Upkeep(context, nodes, registry, workers, drain, agents, environments);
  const { saver } = workers;
  if (saver) saver.environmentOf = (row) => environments.servedBy(row);
  const safekeeping = saver && new Safekeeping(context, { nodes, registry, workers, environments }, saver);
  const usage = new UsageSums(context, registry, workers);
  const webhooks = new Webhooks(context, tenants, state.webhooks);
  const parts = { nodes, registry, workers, agents, named, environments, tokens, webhooks, usage };
  const erasures = new Erasures(context, tenants, { ...parts, objects, broker }, state.erasures);
  return {
    ...parts,
    context,
    tenants,
    gateways: new Gateways(),
    access,
    drain,
    turns,
    finder,
    restores,
    sandboxes,
    erasures,
    upkeep,
    safekeeping,
  };
}
