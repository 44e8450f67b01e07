// A computer's history on its way to the object store, and back.
import { CasuloError } from '../../shared/errors.js';
import { savedPin, snapshotAt } from '../../shared/history.js';
import { History, type LoadJob, type SaveJob, type Shelf, type Snapshot } from '../../shared/node-protocol.js';
import type { Host } from '../host.js';
import type { Journal } from '../journal.js';
import type { Base, Job, Written } from '../saves/saves.js';
import type { DiskRef } from '../snapshots/snapshots.js';
import type { Keeper } from './keeper.js';
import { HEAD_PIN, isSavePin, SAVING_PIN, toShelve } from './shelf.js';
import { withImages } from './transfer.js';

export interface Source {
  journal: Journal;
  keeper: Keeper;
  /** Has the computer's worker pin its disk as it is now, unless a snapshot has that pin. */
  pin(pin: string): Promise<void>;
  /** That of the job's `knownComputerId`, if that is on this node. */
  knownHistory?: History;
}

/** `onWritten` is told of each snapshot that was not in the store before. */
export async function saveHistory(
  host: Host,
  source: Source,
  request: SaveJob,
  job: Job,
  onWritten: (name: string, written: Written) => void,
): Promise<Shelf> {
  const { computerId, known, to } = request;
  if (!to) throw new CasuloError('INVALID_ARGUMENT', 'The save has no name.');
  const { keeper, journal } = source;
  const held = await hold(source, request);
  const { mark = 0, keep, group = '' } = journal.record.cursor ?? {};
  const names: Shelf['names'] = {};
  let base = baseOf(request, source.knownHistory);
  // Newest first, since each has most in common with its neighbour.
  for (const snapshot of held.snapshots.toReversed()) {
    const local = refTo(computerId, snapshot);
    let saved = known.find(({ name }) => snapshot.pins.includes(savedPin(name)));
    if (!saved) {
      saved = { name: `${to.name}-${snapshot.id}`, key: to.key };
      onWritten(saved.name, await host.saves.save(local, saved, base, job));
    }
    names[snapshot.id] = saved.name;
    base = { saved, local };
  }
  const history = await withImages(held, (image) => host.transfers.imageKeyOf(image));
  job.signal.throwIfAborted();
  await keeper.repin((snapshot) => withSavedPin(snapshot, names).pins);
  const snapshots = history.snapshots.map((each) => withSavedPin(each, {}));
  return { history: { ...history, snapshots }, names, mark, keep, group };
}

/** Into the folder of a computer that is arriving. The last snapshot becomes its disk. */
export async function loadHistory(
  { transfers, saves, snapshots }: Host,
  keeper: Keeper,
  { computerId, shelf, keys }: LoadJob,
  job: Job,
): Promise<void> {
  const listed = shelf?.history ?? History.fromPartial({});
  const history = await withImages(listed, (key) => transfers.expectDisk(computerId, key));
  const head = history.snapshots.at(-1);
  if (!shelf || !head) throw new CasuloError('INVALID_ARGUMENT', 'There is no snapshot to load.');
  const saved = history.snapshots.map(({ id }) => {
    const name = shelf.names[id] ?? '';
    return { id, saved: { name, key: keys[name] ?? new Uint8Array() } };
  });
  await saves.load(computerId, saved, job);
  await snapshots.copy(refTo(computerId, head), computerId);
  const pinned = history.snapshots.map((each) => withSavedPin(each, shelf.names));
  await keeper.adopt({ ...history, snapshots: pinned }, shelf.mark || shelf.keep !== undefined ? shelf : undefined);
}

/** Pins what is to be saved, in place of what a failed save pinned, and returns that part of the history. */
async function hold({ keeper, ...source }: Source, request: SaveJob): Promise<History> {
  await keeper.repin((snapshot, history) => [
    ...snapshot.pins.filter((pin) => pin !== HEAD_PIN && pin !== SAVING_PIN),
    ...(request.mark && snapshot === snapshotAt(history, { mark: request.mark }) ? [HEAD_PIN] : []),
  ]);
  await source.pin(HEAD_PIN);
  const history = await keeper.repin((snapshot, all) =>
    toShelve(all, request).includes(snapshot) ? [...snapshot.pins, SAVING_PIN] : snapshot.pins,
  );
  const snapshots = history.snapshots.filter(({ pins }) => pins.includes(SAVING_PIN));
  if (!snapshots.at(-1)?.pins.includes(HEAD_PIN))
    throw new CasuloError('UNAVAILABLE', 'The computer left its node while it was being saved.');
  return { ...history, snapshots, tombstones: request.everything ? history.tombstones : [] };
}

function baseOf({ known, knownComputerId }: SaveJob, history: History | undefined): Base | undefined {
  const saved = known.at(-1);
  const snapshot = saved && history && snapshotAt(history, { pin: savedPin(saved.name) });
  return saved && { saved, local: snapshot && refTo(knownComputerId, snapshot) };
}

function withSavedPin(snapshot: Snapshot, names: Shelf['names']): Snapshot {
  const name = names[snapshot.id];
  return { ...snapshot, pins: [...snapshot.pins.filter((pin) => !isSavePin(pin)), ...(name ? [savedPin(name)] : [])] };
}

const refTo = (computerId: string, { id, image }: Snapshot): DiskRef => ({ computerId, id, image });
