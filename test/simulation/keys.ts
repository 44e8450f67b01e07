// Watches the jobs, keys and links that a coordinator sends to a node.
import { ComputerState } from '../../shared/api.js';

/** The `saves` of a link to the node. */
export function watchKeys(world, nodeId, saves, isReplaced) {
  const { database, truth, saved } = world;
  const check = (holds, what) => world.check(holds, 'keys', `${nodeId} was given ${what}`);

  /** One that has left a moment ago may still have a job on its way. */
  function isHere(id) {
    const { nodeId: home, move, state, spares } = database.computers.get(id);
    const copies = [home, move?.nodeId, ...(spares ?? []).map((spare) => spare.nodeId)];
    return copies.includes(nodeId) || state === ComputerState.DISCARDED;
  }

  /** Returns whether the job may read, and whether it may write, an object. */
  function admit({ $case, value }) {
    const within = (prefix) => (name) => name.startsWith(prefix);
    if ($case === 'check') return [within(value), within(value)];
    if ($case === 'loadImage' || $case === 'saveImage') {
      check(value.saved.name.includes('/images/'), `the key of ${value.saved.name} for an image`);
      return [within(value.saved.name), $case === 'saveImage' ? within(value.saved.name) : () => false];
    }
    const { computerId, to } = value;
    // A coordinator that was frozen sends the job that it had prepared, when the computer was still there.
    check(isHere(computerId) || isReplaced(), `a job for ${computerId}`);
    check(!to || to.name.includes(`/computers/${computerId}/`), `${to?.name} to write ${computerId} in`);
    const { originId, buildId } = database.computers.get(computerId);
    // Two copies of one environment have the same files.
    const isKin = originId && (isHere(originId) || (buildId && database.computers.get(originId).buildId === buildId));
    const owners = [computerId, ...(to && isKin ? [originId] : [])];
    const names = to ? value.known.map(({ name }) => name) : Object.keys(value.keys);
    for (const name of names)
      check(
        owners.some((id) => truth.computer(id).savedNames.has(name)),
        `the key of ${name} for ${computerId}`,
      );
    const objects = names.flatMap((name) => saved.objectsOf(name));
    const own = to ? within(to.name) : () => false;
    return [(name) => own(name) || objects.includes(name), own];
  }

  async function* watched(requests) {
    let mayRead, mayWrite;
    for await (const request of requests) {
      const { $case, value } = request.content;
      if ($case !== 'link') [mayRead, mayWrite] = admit(request.content);
      else check((value.headers.md5 ? mayWrite : mayRead)(value.url), `a link to ${value.url}`);
      yield request;
    }
  }

  return { transfer: (requests, options) => saves.transfer(watched(requests), options) };
}
