import { Agents } from './agents/agents.js';
import { Access } from './computers/access.js';
import { Drain } from './computers/drain.js';
import { Lifecycle } from './computers/lifecycle.js';
import { Mover } from './computers/mover.js';
import { Registry } from './computers/registry.js';
import { Reports } from './computers/reports.js';
import type { Context } from './context.js';
import { Tokens } from './credentials/tokens.js';
import type { Dial } from './nodes/node.js';
import { Nodes } from './nodes/nodes.js';
import { Placer } from './placement/placer.js';
import { Turns } from './turns/turns.js';
import { Upkeep } from './upkeep.js';

/** The coordinator's logic, with no socket of its own: clock, store and network are passed in. */
export interface Core {
  context: Context;
  nodes: Nodes;
  registry: Registry;
  reports: Reports;
  lifecycle: Lifecycle;
  access: Access;
  agents: Agents;
  turns: Turns;
  tokens: Tokens;
  upkeep: Upkeep;
}

export async function startCore(context: Context, dial: Dial): Promise<Core> {
  const state = await context.store.load();
  const nodes = new Nodes(context, dial, state.nodes);
  const registry = new Registry(context, nodes, state);
  const reports = new Reports(context, nodes, registry);
  const placer = new Placer(nodes, context.timers);
  const mover = new Mover(context, nodes, registry, reports);
  const lifecycle = new Lifecycle(context, nodes, registry, reports, placer, mover, (row) => agents.of(row));
  const access = new Access(context.clock, nodes, registry, lifecycle);
  const agents: Agents = new Agents(context.store, registry, lifecycle, state.agents);
  await agents.ensureDefault();
  const drain = new Drain(context, placer, mover);
  const turns = new Turns(context, agents, nodes, registry, lifecycle, placer, drain);
  const tokens = new Tokens(context, state.tokens);
  const upkeep = new Upkeep(context, nodes, registry, reports, lifecycle, mover, drain, agents);
  return { context, nodes, registry, reports, lifecycle, access, agents, turns, tokens, upkeep };
}
