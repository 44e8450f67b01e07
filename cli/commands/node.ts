import type { Command } from 'commander';
import { present } from '../../client/api.js';
import type { Casulo } from '../../client/index.js';
import { allPages } from '../../client/pages.js';
import { Admission, CreateJoinTokenResponse, Node, NodeState, Recovery } from '../../shared/api.js';
import { systemClock as clock, toDuration, toMs } from '../../shared/clock.js';
import { CasuloError, quoted, SetupError } from '../../shared/errors.js';
import { isReporting, takesComputers } from '../../shared/node-status.js';
import { isLoopback, parseEndpoint } from '../../shared/rpc/listen.js';
import { formatMemory } from '../../shared/units.js';
import { word } from '../../shared/word.js';
import { inEachTenant, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { counted, countedTogether, note, printable, roughly, say, sayJson, sayTable } from '../output.js';
import { shellQuote } from '../shell-quote.js';

const POLL_MS = 250;

type Flags = ConnectFlags & { json?: boolean };

export async function joinCommand(flags: Flags & { lifetime: number }): Promise<void> {
  const ticket = await withClient(flags, ({ api }) =>
    api.fleet.createJoinToken({ lifetime: toDuration(flags.lifetime) }),
  );
  if (flags.json) return sayJson(CreateJoinTokenResponse.toJSON(ticket));
  const { addresses, joinToken, caFingerprint } = ticket;
  note(`run this as root on each new host, within ${roughly(flags.lifetime)}:`);
  say(
    `casulo node-agent install --coordinator ${shellQuote(addresses.join(','))} --join-token ${joinToken} --ca-fingerprint ${caFingerprint}`,
  );
  noteIfOnlyLocal(addresses);
}

export function noteIfOnlyLocal(addresses: string[]): void {
  if (addresses.every((address) => isLoopback(parseEndpoint(address)?.host ?? ''))) {
    note(
      'only this machine can reach that address. For other hosts, start the coordinator with --node-listen 0.0.0.0:7413.',
    );
  }
}

export async function ls(flags: Flags): Promise<void> {
  const nodes = await withClient(flags, listNodes);
  if (flags.json) return sayJson(nodes.map((node) => Node.toJSON(node)));
  if (nodes.length === 0) return say('No nodes. Add one with: casulo node join-command');
  const anyCheckpoint = nodes.some(({ checkpoints }) => checkpoints > 0);
  const anyUnsaved = nodes.some(({ unsavedComputers }) => unsavedComputers > 0);
  const head = ['NODE', 'HOST', 'STATE', 'COMPUTERS', 'MEMORY', 'USED', 'BUSY', 'DEADLINE', 'DISK', 'VERSION'];
  sayTable(
    [...head, ...(anyCheckpoint ? ['CHECKPOINTS'] : []), ...(anyUnsaved ? ['UNSAVED'] : [])],
    nodes.map((node) => [
      node.id,
      node.hostname,
      [node.state, ...(node.admission === Admission.OPEN ? [] : [node.admission])].map(word).join(', '),
      ...(isReporting(node) ? figuresOf(node) : [`${node.computers}`, '', '', '', '', '']),
      node.version,
      ...(anyCheckpoint ? [`${node.checkpoints}`] : []),
      ...(anyUnsaved ? [`${node.unsavedComputers}`] : []),
    ]),
  );
  for (const { id, problem } of nodes) if (problem) say(`\n${id}: ${printable(problem)}`);
  for (const node of nodes) if (recoveryOf(node)) say(`\n${node.id}: ${recoveryOf(node)}`);
  for (const { id, orphans } of nodes) {
    if (orphans > 0)
      say(`\n${id}: No node agent knows ${counted(orphans, 'container')} on its host. Run "casulo orphans ls" there.`);
  }
}

/** What becomes of a lost node's computers. Empty without an object store, and for a node that has none. */
function recoveryOf({ id, recovery, computers, unsavedComputers }: Node): string {
  if (computers === 0) return '';
  if (recovery === Recovery.WAITING)
    return 'Its computers can be restored on other nodes once it has been silent for --restore-after.';
  if (recovery === Recovery.HELD)
    return `Most of the fleet went silent with it, so its computers wait. If the host is gone: casulo node recover ${id}`;
  if (recovery !== Recovery.OPEN) return '';
  const restored = 'Each of its computers is restored on another node at its next use';
  if (unsavedComputers === 0) return `${restored}.`;
  return `${restored}, but unsaved work on ${unsavedComputers} must be given up first. To do that: casulo node recover --accept-loss ${id}`;
}

function figuresOf(node: Node): string[] {
  return [
    `${node.computers} (${node.runningComputers} running)`,
    `${formatMemory(node.runningBytes + node.hibernatedBytes)} of ${formatMemory(node.memoryBytes)}`,
    formatMemory(node.usedBytes),
    takesComputers(node) ? `${node.busyComputers} of ${node.busyLimit}` : `${node.busyComputers}`,
    node.nearestBusyDeadline ? roughly(toMs(node.nearestBusyDeadline)) : '',
    `${formatMemory(node.diskFreeBytes)} free${node.lowOnDisk ? ', low' : ''}`,
  ];
}

export const cordon = changing('cordonNode', 'takes no new computers.');
export const uncordon = changing('uncordonNode', 'takes new computers.');
export const revoke = changing(
  'revokeNode',
  'is revoked. Its computers wait until it joins again with a new token, or is removed.',
);

export async function drain(name: string, flags: Flags & { wait: boolean }): Promise<void> {
  await withClient(flags, async (casulo) => {
    const nodeId = await idOf(casulo, name);
    let node = present((await casulo.api.fleet.drainNode({ nodeId })).node);
    for (let told = ''; flags.wait && node.admission === Admission.DRAINING; await clock.sleep(POLL_MS)) {
      if (node.computers + node.checkpoints > 0 && progressOf(node) !== told) note((told = progressOf(node)));
      node = present((await casulo.api.fleet.getNode({ nodeId })).node);
    }
    if (node.admission === Admission.OPEN) throw new SetupError(`The drain is off: someone uncordoned ${nodeId}.`);
    if (flags.json) sayJson(Node.toJSON(node));
    else
      say(
        node.admission === Admission.DRAINED
          ? `${nodeId} is drained: it has no computer's files.`
          : `${nodeId} is draining. "casulo node ls" shows how far it is.`,
      );
  });
}

export async function recover(
  names: string[],
  flags: Flags & { all?: boolean; acceptLoss?: boolean },
  command: Command,
): Promise<void> {
  if (names.length > 0 === Boolean(flags.all)) command.error('error: name the lost nodes, or give --all.');
  await withClient(flags, async (casulo) => {
    const { acceptLoss } = flags;
    const ids = (flags.all ? await listNodes(casulo) : []).flatMap(({ id, state }) =>
      state === NodeState.LOST ? id : [],
    );
    // All are looked up first, so that one mistyped name changes nothing.
    for (const name of names)
      ids.push(present((await casulo.api.fleet.getNode({ nodeId: await idOf(casulo, name) })).node).id);
    const recovered: unknown[] = [];
    for (const nodeId of new Set(ids)) {
      const node = present((await casulo.api.fleet.recoverNode({ nodeId, acceptLoss })).node);
      recovered.push(Node.toJSON(node));
      const outcome = recoveryOf(acceptLoss ? { ...node, unsavedComputers: 0 } : node);
      if (!flags.json) say(`${nodeId}: ${outcome || 'It has no computers.'}`);
    }
    if (flags.json) sayJson(recovered);
    else if (ids.length === 0) say('No node is lost.');
  });
}

export async function rm(name: string, flags: Flags & { discardComputers?: boolean }): Promise<void> {
  await withClient(flags, async (casulo) => {
    const nodeId = await idOf(casulo, name);
    const { checkpoints: held = 0 } = (await listNodes(casulo)).find(({ id }) => id === nodeId) ?? {};
    const named = held > 0 ? await inEachTenant({ ...flags, tenant: undefined }, (each) => each.listCheckpoints()) : [];
    // Those that are saved outlast the node.
    const checkpoints = named.flat().filter((each) => each.nodeId === nodeId && !each.saved).length;
    const answer = await casulo.api.fleet.removeNode({ nodeId, discardComputers: flags.discardComputers });
    if (flags.json) return sayJson(answer);
    const lost = holdings(answer.discardedComputers, checkpoints);
    say(`Removed ${nodeId}${lost && `, and gave up the files of ${lost}`}.`);
    if (answer.archivedComputers > 0)
      say(`Archived ${counted(answer.archivedComputers, 'computer')}, with the files that the object store has.`);
  });
}

function holdings(computers: number, checkpoints: number): string {
  return countedTogether({ computer: computers, 'named checkpoint': checkpoints });
}

function progressOf({ state, computers, checkpoints, busyComputers, problem }: Node): string {
  const obstacle =
    state === NodeState.READY ? printable(problem) : `The node is ${word(state)}, and the drain waits for it.`;
  return `${holdings(computers, checkpoints)} left, ${busyComputers} with a busy turn. ${obstacle}`.trim();
}

function changing(
  call: 'cordonNode' | 'uncordonNode' | 'revokeNode',
  outcome: string,
): (name: string, flags: Flags) => Promise<void> {
  return (name, flags) =>
    withClient(flags, async (casulo) => {
      const node = present((await casulo.api.fleet[call]({ nodeId: await idOf(casulo, name) })).node);
      if (flags.json) sayJson(Node.toJSON(node));
      else if (call !== 'uncordonNode' || node.state === NodeState.READY) say(`${node.id} ${outcome}`);
      else say(`${node.id} is ${word(node.state)}. Once it is back, it ${outcome}`);
    });
}

async function listNodes({ api }: Casulo): Promise<Node[]> {
  return (await allPages(api.fleet.listNodes)).flatMap((page) => page.nodes);
}

/** An id as it is, or the id of the one node with this host name. */
async function idOf(casulo: Casulo, name: string): Promise<string> {
  const nodes = await listNodes(casulo);
  const named = nodes.some(({ id }) => id === name) ? [] : nodes.filter(({ hostname }) => hostname === name);
  if (named.length > 1) {
    throw new CasuloError(
      'INVALID_ARGUMENT',
      `${named.length} nodes have the host name ${quoted(name)}. Give one's id.`,
    );
  }
  return named[0]?.id ?? name;
}
