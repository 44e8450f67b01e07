// What must hold once the faults have stopped.
import { isDeepStrictEqual } from 'node:util';
import { isSavePin } from '../../node-agent/history/shelf.js';
import { Admission, Answer, BuildState, ComputerState, TurnState } from '../../shared/api.js';
import { sizeNamed } from '../../shared/sizes.js';
import { listOf } from './snapshots.js';

const { RUNNING, HIBERNATED, STOPPED, ARCHIVED, DISCARDED } = ComputerState;
const STATE_OF_CONTAINER = { running: RUNNING, paused: HIBERNATED, undefined: STOPPED };

/** Each thing that has yet to come to rest. */
export function* unsettled(world) {
  const { active, database, hosts, builds, truth } = world;
  if (!active) return yield 'no coordinator is active';
  if (database.outboxLength > 0) yield 'the outbox is not empty';
  for (const { id, state } of database.turns.values()) if (state !== TurnState.ENDED) yield `${id} is ${state}`;
  const kept = [...database.computers.values()].filter((row) => (row.erasedAt ?? row.abandonedAt) === undefined);
  for (const { buildId, state } of database.environments)
    if (state === BuildState.BUILDING) yield `${buildId} is being built`;
  for (const { name, holderId, gone } of database.checkpoints.values())
    if (!gone && !kept.some(({ id }) => id === holderId)) yield `${name} has no holder`;
  for (const row of kept) {
    const { id, nodeId, state, spares, move, purpose, loosePins } = row;
    if (purpose && !builds.isNeeded(row)) yield `${id} is hidden, and not needed as ${purpose}`;
    if (loosePins?.length) yield `${id} has loose pins`;
    if (state === DISCARDED || database.nodes.get(nodeId)?.removed) yield `${id} is not erased`;
    if (move) yield `${id} is moving`;
    if (spares?.length) yield `${id} has a spare copy`;
  }
  if (world.bucket) yield* unsaved(world, kept);
  for (const { id, docker, pool, store, computers, destroyed } of hosts) {
    const { removed, lost, admission, eventSequence } = database.nodes.get(id) ?? {};
    if (removed || (destroyed && !eventSequence)) continue;
    if (!computers) return yield `${id} has no node agent`;
    const node = active.core.nodes.get(id);
    if (lost || !node.ready) yield `${id} is not connected`;
    if (admission === Admission.DRAINING) yield `${id} is still draining`;
    const { busy, arrivals, departures, computers: counted } = node.load.total;
    if (busy || arrivals || departures)
      yield `${id} is counted as having ${busy} busy and ${arrivals + departures} moving`;
    const own = kept.filter(({ nodeId }) => nodeId === id);
    if (counted !== own.length) yield `${id} is counted as having ${counted} computers`;
    if (admission === Admission.DRAINED && own.length > 0) yield `${id} is drained, but has computers`;
    for (const { id: computerId, state, size } of own) {
      const container = docker.containers.get(computerId);
      if (container?.guest) yield* world.permits.outdatedIn(container.guest.proxy);
      if (state === RUNNING && container?.guest?.strays) yield `${computerId} keeps itself awake`;
      if (STATE_OF_CONTAINER[container?.state] !== state) yield `${computerId} is ${state}, but ${container?.state}`;
      else if (container && !hasLimitsOf(container, sizeNamed(size), store.recordOf(computerId).ceiling))
        yield `${computerId} is ${size}, but has ${container.size.memoryBytes} bytes`;
    }
    for (const worker of computers.workers())
      if (!truth.computer(worker.id).diskDeleted) yield* leftOfHistory(worker, pool.disks.get(worker.id), world);
    for (const held of [...docker.containers.keys(), ...pool.disks.keys(), ...[...computers.all()].map(({ id }) => id)])
      if (!own.some((row) => row.id === held) && !computers.warm.has(held)) yield `${id} has the stray ${held}`;
  }
}

function* unsaved({ active, database, bucket, saved, truth, hosts }, kept) {
  const { problem, unsavedComputers, archivedComputers } = active.core.safekeeping.view();
  if (problem || unsavedComputers) yield `${unsavedComputers} computers count as unsaved (${problem})`;
  if (bucket.lateWrites > 0) yield 'a write to the store is on its way';
  const archived = kept.filter(({ state, purpose }) => state === ARCHIVED && !purpose);
  if (archivedComputers !== archived.length) yield `${archivedComputers} computers count as archived`;
  for (const { name, gone } of database.checkpoints.values())
    if (!gone && !truth.checkpoint(name).savedAs && !truth.checkpoint(name).deleteAsked) yield `${name} is not saved`;
  for (const row of kept) {
    const { id, nodeId, state, purpose } = row;
    if (state === ARCHIVED && purpose !== 'environment' && active.core.registry.find(id)) yield `${id} is in memory`;
    const files = hosts.find((host) => host.id === nodeId)?.pool.filesOf(id);
    if (files && purpose !== 'checkpoints' && (!row.saved || listOf(files) !== listOf(saved.headOf(row))))
      yield `${id} is not saved`;
  }
}

function* leftOfHistory({ id, record, keeper }, disk, { database: { checkpoints }, bucket }) {
  const { cursor, restoring } = record;
  const { snapshots } = keeper.history;
  if (disk?.frozen) yield `${id} is frozen`;
  if (disk?.staged || restoring) yield `${id} is being restored`;
  if (keeper.openTurn || cursor?.taking || cursor?.done < cursor?.mark) yield `${id} has a checkpoint due`;
  const [listed, files] = [snapshots.map((each) => each.id), [...(disk?.snapshots.keys() ?? [])]];
  if (String(listed.sort()) !== String(files.sort())) yield `${id} lists the snapshots ${listed}, and has ${files}`;
  for (const pin of snapshots.flatMap(({ pins }) => pins).filter((each) => !bucket || !isSavePin(each)))
    if (checkpoints.get(pin)?.holderId !== id || checkpoints.get(pin).gone) yield `${id} has the stray pin ${pin}`;
}

function hasLimitsOf({ size: limits }, size, ceiling = size) {
  return limits.cpus === size.cpus && limits.memoryBytes === ceiling.memoryBytes;
}

const STATE_AFTER = {
  'computer.created': RUNNING,
  'computer.woke': RUNNING,
  'computer.hibernated': HIBERNATED,
  'computer.stopped': STOPPED,
  'computer.archived': ARCHIVED,
  'computer.retrieved': STOPPED,
  'computer.recovered': STOPPED,
  'computer.discarded': DISCARDED,
  'turn.began': TurnState.BUSY,
  'turn.resumed': TurnState.BUSY,
  'turn.paused': TurnState.WAITING,
  'turn.ended': TurnState.ENDED,
};
const PLACING = ['created', 'moved', 'archived', 'retrieved', 'recovered', 'discarded'];
const BUILD_AFTER = { building: BuildState.BUILDING, ready: BuildState.READY, failed: BuildState.FAILED };
const LOST_AFTER = { joined: false, returned: false, lost: true, revoked: true, removed: true };

/** A subscriber that drops repeats and folds the rest must arrive at what is stored. */
export function checkStory(world) {
  const { broker, database, erasures } = world;
  const kept = (rows) => [...rows.values()].filter((row) => !erasures.took(row));
  const events = kept(new Map(broker.stored.map(({ event }) => [event.id, event])));
  const told = new Map();
  const of = (id) => told.get(id) ?? told.set(id, {}).get(id);
  for (const { type: fullType, subject, data } of events) {
    const type = fullType.replace('casulo.', '');
    const [family, verb] = type.split('.');
    const story = of(subject);
    story.eventSequence = (story.eventSequence ?? 0) + 1;
    world.check(Number(data.sequence) === story.eventSequence, 'events', `${subject} skips to #${data.sequence}`);
    if (family === 'node' && verb in LOST_AFTER) story.lost = LOST_AFTER[verb];
    if (family === 'environment') story.state = BUILD_AFTER[verb];
    if (family === 'checkpoint') Object.assign(story, { name: data.checkpoint.name, gone: verb === 'deleted' });
    if (family === 'computer') {
      world.check(
        story.state !== DISCARDED && !story.state === (verb === 'created'),
        'events',
        `${subject}: ${type} out of place`,
      );
      story.state = data.forkedFrom ? STOPPED : (STATE_AFTER[type] ?? story.state);
      if (verb === 'restored') of(data.restore.id).times = (of(data.restore.id).times ?? 0) + 1;
      if (verb === 'discarded') {
        const { runningSeconds = 0 } = data.computer;
        const stored = database.computers.get(subject).runningSeconds;
        world.check(runningSeconds === stored, 'events', `${subject} ran for ${stored} s, not ${runningSeconds}`);
      }
      if (PLACING.includes(verb)) story.nodeId = data.nodeId ?? '';
      if (verb === 'created' || verb === 'resized') story.size = data.computer.size;
    }
    if (family === 'turn') {
      const turn = of(data.turn.id);
      const inPlace = turn.state !== TurnState.ENDED && !turn.state === (verb === 'began');
      world.check(inPlace, 'events', `${data.turn.id}: ${type} out of place`);
      Object.assign(turn, { state: STATE_AFTER[type] ?? turn.state, cause: data.explanation?.cause });
      turn.answers ??= {};
      if (!data.question) continue;
      const { host, answer = Answer.UNSPECIFIED } = data.question;
      const isNews = verb === 'asked' ? !turn.answers[host] : ![undefined, answer].includes(turn.answers[host]);
      world.check(isNews, 'events', `${data.turn.id}: ${type} for ${host} out of place`);
      turn.answers[host] = answer;
    }
  }
  const agree = (id, stored) =>
    world.check(
      isDeepStrictEqual(of(id), stored),
      'events',
      `${id} is ${JSON.stringify(stored)}, but told as ${JSON.stringify(of(id))}`,
    );
  for (const { id, eventSequence, state, nodeId, size } of kept(database.computers))
    agree(id, eventSequence > 0 ? { eventSequence, state, nodeId, size } : {});
  for (const { id, computerId, state, explanation, questions = [] } of database.turns.values()) {
    if (erasures.took({ id: computerId })) continue;
    const answers = Object.fromEntries(questions.map(({ host, answer }) => [host, answer]));
    agree(id, { state, cause: explanation?.cause, answers });
  }
  for (const { id, name, gone } of kept(database.checkpoints))
    agree(id, { eventSequence: gone ? 2 : 1, name, gone: !!gone });
  for (const { buildId, state } of database.builds.values())
    if (!erasures.took({ id: buildId }))
      agree(buildId, { eventSequence: state === BuildState.BUILDING ? 1 : 2, state });
  // A computer that was discarded first is told of no more.
  for (const { id, computerId } of world.checkpoints.restores.values())
    if (told.has(id) || database.computers.get(computerId).state !== DISCARDED) agree(id, { times: 1 });
  for (const { id, eventSequence, lost } of database.nodes.values())
    agree(id, eventSequence > 0 ? { eventSequence, lost } : {});
}
