import { CasuloError, REASONS } from '../../shared/errors.js';

export function nodeUnavailable(nodeId: string, details?: string): CasuloError {
  const why = details ? ` (${details.slice(0, 200)})` : '';
  return new CasuloError('NODE_UNAVAILABLE', `The node ${nodeId} is not answering${why}. Try again when it is back.`);
}

/** The node has had its timeout, so a caller gains nothing by trying again at once. */
export function nodeLost(nodeId: string, revoked: boolean): CasuloError {
  const message =
    `The node ${nodeId}, which has this computer's files, ${revoked ? 'was revoked' : 'is away'}. They are kept for when it is back. ` +
    `${revoked ? 'Have it join again' : 'Try again later'}, or begin a turn with "clean" (--clean) to give them up for good.`;
  return new CasuloError('NODE_UNAVAILABLE', message, REASONS.NODE_UNAVAILABLE, false);
}

/** In place of that, with an object store. Nobody need give up files that are saved. */
export function nodeLostWithStore(nodeId: string): CasuloError {
  const message = `The node ${nodeId}, which has this computer, is away. If it stays away, a later turn or command restores the computer from the object store.`;
  return new CasuloError('NODE_UNAVAILABLE', message, REASONS.NODE_UNAVAILABLE, false);
}

export function lostBeforeSaving(nodeId: string): CasuloError {
  const message = `The node ${nodeId} is away, with work that is not saved yet. That is saved only if the node comes back, so ask again later.`;
  return new CasuloError('NODE_UNAVAILABLE', message, REASONS.NODE_UNAVAILABLE, false);
}

/** With an object store, for a node whose computers may not be restored elsewhere yet. `inMs`: unless they are held. */
export function notRestoredYet(nodeId: string, inMs?: number): CasuloError {
  const when =
    inMs === undefined
      ? `Most of the fleet went silent with it, so the computer is restored on another node only once an operator has run "casulo node recover ${nodeId}".`
      : `Unless it is back, the computer can be restored on another node in ${Math.max(1, Math.ceil(inMs / 1000))} s. Try again then.`;
  const message = `The node ${nodeId}, which has this computer's files, is away. ${when}`;
  return new CasuloError('NODE_UNAVAILABLE', message, REASONS.NODE_UNAVAILABLE, false);
}

export function nodeRevoked(nodeId: string): CasuloError {
  const advice = 'To let it back in, install it again with a new line from "casulo node join-command".';
  return new CasuloError('NODE_REVOKED', `The certificate of node ${nodeId} was revoked. ${advice}`);
}

export function otherKey(nodeId: string): CasuloError {
  const advice = `Run "casulo node revoke ${nodeId}", and install it again with a new line from "casulo node join-command".`;
  return new CasuloError(
    'PERMISSION_DENIED',
    `The coordinator knows node ${nodeId} by another key, as it may after a restore. ${advice}`,
  );
}
