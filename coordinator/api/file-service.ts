import type { FileServiceDefinition, WriteFileRequest } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import { cancelled } from '../../shared/rpc/status.js';
import { firstAndRest } from '../../shared/rpc/streams.js';
import type { Core } from '../core.js';
import { checkOptionalText, checkText, invalid } from './checks.js';

const CANCEL_LAG_MS = 20;

export function fileService({ context, turns, registry, access }: Core): Handlers<FileServiceDefinition> {
  /** Only a last message of the coordinator's own completes the write, so no broken stream can. */
  async function* sealed(
    first: WriteFileRequest,
    rest: AsyncIterable<WriteFileRequest>,
    signal: AbortSignal,
  ): AsyncGenerator<Partial<WriteFileRequest>> {
    const { computerId, path, turnId } = first;
    let { more } = first;
    yield { computerId, path, more: true };
    yield { data: first.data, more: true };
    for await (const message of rest) {
      if (turnId) await turns.signalWork(turnId, computerId);
      more = message.more;
      yield { data: message.data, more: true };
    }
    if (more)
      throw new CasuloError('WRITE_INCOMPLETE', 'The stream ended before its last message, so nothing changed.');
    // Node ends a stream before it resets it, so without `more` a cancelled or dropped one first looks complete.
    if (!first.more) await context.clock.sleep(CANCEL_LAG_MS, signal);
    if (signal.aborted) throw cancelled();
    if (turnId) await turns.signalWork(turnId, computerId);
    yield { more: false };
  }

  return {
    async *readFile(request, signal) {
      checkFile(request);
      const computer = await registry.usable(request.computerId);
      const release = access.hold(computer);
      try {
        yield* (await access.wake(computer)).files.readFile(request, { signal });
      } finally {
        release();
      }
    },

    async writeFile(messages, signal) {
      const [first, rest] = await firstAndRest(messages);
      if (!first) throw invalid('The stream had no message. Its first names the computer and the path.');
      checkFile(first);
      checkOptionalText('turn_id', first.turnId);
      const turn = first.turnId ? await turns.signalWork(first.turnId, first.computerId) : undefined;
      return access.call(
        first.computerId,
        ({ files }) => files.writeFile(sealed(first, rest, signal), { signal }),
        turn,
      );
    },
  };
}

function checkFile({ computerId, path }: { computerId: string; path: string }): void {
  checkText('computer_id', computerId);
  checkText('path', path, LIMITS.pathBytes);
}
