import { callIn, type Visit } from '../visit.js';
import type { FileCalls } from './transfer.js';

/** A link's visitor has no token, and must not use up its tenant's calls, so these go straight to the node. */
export function fileCalls(visit: Visit, signal: AbortSignal): FileCalls {
  return {
    statFile: (request) => callIn(visit, ({ files }) => files.statFile(request, { signal })),
    async *readFile(request) {
      const release = visit.hold();
      try {
        yield* (await visit.enter()).files.readFile(request, { signal });
      } finally {
        release();
      }
    },
    writeFile: (messages) =>
      callIn(visit, async ({ files }) => {
        const written = await files.writeFile(messages, { signal });
        await visit.noteChange();
        return written;
      }),
  };
}
