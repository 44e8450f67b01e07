// What becomes of a computer that is wanted while it is archived, or while its node is lost.
import { ComputerState, type LostWork, Recovery } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { lostInEnglish } from '../explanations/en.js';
import { notRestoredYet } from '../nodes/refusals.js';
import { place, placeStopped } from '../placement/place.js';
import { requireStore } from '../saves/object-store.js';
import { hasUnsavedWork, lostWorkOf } from '../saves/progress.js';
import { changeOfUses, hasPin } from '../saves/shelf.js';
import { Layout } from '../saves/layout.js';
import type { Node } from '../nodes/node.js';
import type { Move } from '../store/rows.js';
import { savePace } from '../timers.js';
import type { Computer } from './computer.js';
import type { Fleet, Writer } from './fleet.js';

export interface Want {
  /** It is to run on arrival. */
  toRun?: boolean;
  acceptLoss?: boolean;
  /** Unset: wherever there is most room. */
  target?: Node;
}

/**
 * The move that brings it back. Undefined if there is nothing to bring: it has been discarded for that, its node has
 * returned, or there is no object store, in which case the next call on its node says that this is away.
 */
export async function planReturn(fleet: Fleet, writer: Writer, want: Want): Promise<Move | undefined> {
  const { computer } = writer;
  const { placer } = fleet;
  const archived = computer.row.state === ComputerState.ARCHIVED;
  if (!archived && !fleet.objects) return undefined;
  const objects = requireStore(fleet.objects);
  const retrieval = { acceptLoss: !!want.acceptLoss };
  if (!archived) requireRecoverable(fleet, computer, retrieval);
  else if (computer.row.lossUnaccepted && !retrieval.acceptLoss) throw diskLost(computer.row.stopExplanation?.lostWork);
  if (!computer.row.saved) {
    await writer.change((change) => change.lostUnsaved());
    return undefined;
  }
  if (objects.problem) objects.requireWorking();
  const { size } = computer.row;
  if (!want.target) await placer.awaitRoom(size);
  if (!computer.away) return undefined;
  const rule = want.toRun ? place : placeStopped;
  const target = want.target ?? placer.chooseForRetrieval(computer.moveRetry.failedTargets, size, rule);
  return { nodeId: target.id, runSize: want.toRun ? size : undefined, retrieval };
}

/** Throws unless a computer whose node is lost may go on without it. */
export function requireRecoverable({ nodes, context }: Fleet, computer: Computer, how: { acceptLoss: boolean }): void {
  const { node } = computer;
  const recovery = nodes.recoveryOf(node);
  if (recovery === Recovery.UNSPECIFIED)
    throw new CasuloError('UNAVAILABLE', "The computer's node has just come back. Try again.");
  if (recovery === Recovery.HELD) throw notRestoredYet(node.id);
  if (recovery === Recovery.WAITING)
    throw notRestoredYet(node.id, node.heardAt + context.timers.restoreAfterMs - context.clock.monotonic());
  if (!wouldLoseWork(computer) || how.acceptLoss || node.row.recover?.acceptLoss) return;
  const lost = computer.row.purpose ? 'a named checkpoint' : lostInEnglish(lostWorkOf(computer.row));
  throw new CasuloError(
    'UNSAVED_WORK',
    `The node ${node.id} is lost with work that was not saved: ${lost}. Wait for it to come back, or go on without that by giving accept_loss (--accept-loss).`,
  );
}

function diskLost(lost: LostWork | undefined): CasuloError {
  return new CasuloError(
    'UNSAVED_WORK',
    `The computer's node lost its disk, with work that was not saved: ${lost ? lostInEnglish(lost) : ''}. Go on without that by giving accept_loss (--accept-loss).`,
  );
}

/** Going on without its node would lose something that a caller was told had been done. */
export function wouldLoseWork({ row, checkpoints }: Computer): boolean {
  if (!row.purpose && hasUnsavedWork(row)) return true;
  return [...checkpoints.keys()].some((pin) => !hasPin(row.saved, pin));
}

/** Has a discarded computer's objects deleted, but for those that another needs. */
export async function releaseSaved({ context }: Fleet, writer: Writer, heirId?: string): Promise<void> {
  const { store, timers } = context;
  const { id } = writer.computer.row;
  const [uses, folder] = [await store.uses.of(id), new Layout(store.installationId).computer(id)];
  await writer.change((change) => {
    change.update({ saved: undefined, heirId });
    change.uses = changeOfUses(uses, [], folder, change.at + savePace(timers).gapMs);
  });
}
