// Each stream holds a bounded number of bytes on each hop. These limits on how many there are bound the sum.
import type {
  CheckpointServiceDefinition,
  FileServiceDefinition,
  ProcessServiceDefinition,
  WriteFileRequest,
} from '../../shared/api.js';
import type { Clock } from '../../shared/clock.js';
import { CasuloError } from '../../shared/errors.js';
import { LIMITS } from '../../shared/limits.js';
import { Chunks } from '../../shared/rpc/chunks.js';
import { firstAndRest, prepend } from '../../shared/rpc/streams.js';
import type { Caller, Served } from './gate.js';
import { type Place, type Quota, StreamQuotas, stalledError } from './stream-quotas.js';

type Streamer<Request, Message> = (request: Request, signal: AbortSignal, caller: Caller) => AsyncIterable<Message>;
type Limiter = <Request, Message>(
  handler: Streamer<Request, Message>,
  quotasFor: (request: Request, caller: Caller) => Quota[],
) => Streamer<Request, Message>;
type Kind = 'transfers' | 'listings';

function quotasOf(kind: Kind, { token: { id: caller } }: Caller, computerId: string): Quota[] {
  const { tokenInComputer, computer, token } = LIMITS[kind];
  return [
    {
      key: `${kind} of ${caller} in ${computerId}`,
      most: tokenInComputer,
      what: `${kind} of this token in this computer`,
    },
    { key: `${kind} in ${computerId}`, most: computer, what: `${kind} in this computer` },
    { key: `${kind} by ${caller}`, most: token, what: `${kind} of this token` },
  ];
}

/** Wraps handlers so that each call waits for its place. */
function limiter(clock: Clock, quotas: StreamQuotas): Limiter {
  return function <Request, Message>(
    handler: Streamer<Request, Message>,
    quotasFor: (request: Request, caller: Caller) => Quota[],
  ): Streamer<Request, Message> {
    return async function* (request, signal, caller) {
      const place = await quotas.enter(quotasFor(request, caller), signal);
      try {
        for await (const message of handler(request, signal, caller)) {
          place.stalledAt = clock.monotonic();
          yield message;
          place.stalledAt = undefined;
        }
      } finally {
        place.leave();
      }
    };
  };
}

/** Reads, writes and listings end by themselves, so those past a limit wait their turn. */
export function limitFiles(clock: Clock, files: Served<FileServiceDefinition>): Served<FileServiceDefinition> {
  const quotas = new StreamQuotas(clock);
  const limited = limiter(clock, quotas);
  const uploads = new Chunks();

  async function* inChunks(
    messages: AsyncIterable<WriteFileRequest>,
    place: Place,
    opening: Place,
  ): AsyncGenerator<WriteFileRequest> {
    let first = true;
    for await (const message of messages) {
      place.stalledAt = undefined;
      let left = message.data.length;
      if (left <= uploads.bytes) yield message;
      else
        for (const data of uploads.split(message.data))
          yield { ...message, data, more: (left -= data.length) > 0 || message.more };
      if (first) opening.leave();
      first = false;
      place.stalledAt = clock.monotonic();
    }
    place.stalledAt = undefined;
  }

  return {
    ...files,
    readFile: limited(files.readFile, ({ computerId }, caller) => quotasOf('transfers', caller, computerId)),
    // The guest holds all of a folder's names for each listing of it.
    listFolder: limited(files.listFolder, ({ computerId, path }, caller) => [
      {
        key: JSON.stringify([caller.token.id, computerId, path]),
        most: LIMITS.listings.folder,
        what: 'listings of this folder',
      },
      ...quotasOf('listings', caller, computerId),
    ]),
    async writeFile(messages, signal, caller) {
      // Only the first message names the computer, and it may be a whole file of 4 MiB, so reading it waits its turn too.
      const opening = await quotas.enter(
        [
          {
            key: `openings by ${caller.token.id}`,
            most: LIMITS.openingWritesPerToken,
            what: 'new writes of this token',
          },
        ],
        signal,
      );
      try {
        opening.stalledAt = clock.monotonic();
        const [first, rest] = await firstAndRest(messages);
        if (!first) return await files.writeFile(rest, signal, caller);
        opening.stalledAt = undefined;
        if (first.data.length <= uploads.bytes) opening.leave();
        const place = await quotas.enter(quotasOf('transfers', caller, first.computerId), signal);
        const ended = uploads.begin();
        try {
          return await files.writeFile(inChunks(prepend(first, rest), place, opening), signal, caller);
        } finally {
          ended();
          place.leave();
        }
      } finally {
        opening.leave();
      }
    },
  };
}

export function limitCheckpoints(
  clock: Clock,
  handlers: Served<CheckpointServiceDefinition>,
): Served<CheckpointServiceDefinition> {
  const quotas = new StreamQuotas(clock);
  const quotasFor = (_: unknown, caller: Caller): Quota[] => [
    { key: caller.token.id, most: LIMITS.checkpointReads.token, what: "of this token's reads of checkpoints" },
  ];
  return {
    ...handlers,
    readCheckpointFile: limiter(clock, quotas)(handlers.readCheckpointFile, quotasFor),
    async listChanges(request, signal, caller) {
      const place = await quotas.enter(quotasFor(request, caller), signal);
      try {
        return await handlers.listChanges(request, signal, caller);
      } finally {
        place.leave();
      }
    },
  };
}

/** A command's output may never end, so a stream past a limit is refused. */
export function limitOutput(processes: Served<ProcessServiceDefinition>): Served<ProcessServiceDefinition> {
  const openByComputer = new Map<string, number>();
  const unreadByToken = new Map<string, { count: number }>();

  function limited<Request extends { computerId: string }, Message>(
    handler: Streamer<Request, Message>,
  ): Streamer<Request, Message> {
    return async function* (request, signal, caller) {
      const { computerId } = request;
      const open = openByComputer.get(computerId) ?? 0;
      const unread = unreadByToken.get(caller.token.id) ?? { count: 0 };
      unreadByToken.set(caller.token.id, unread);
      if (open >= LIMITS.outputStreamsPerComputer)
        throw new CasuloError('LIMIT_EXCEEDED', `The computer has ${open} streams of output open. Close some.`);
      if (unread.count >= LIMITS.unreadOutputStreamsPerToken)
        throw stalledError({ most: unread.count, what: "of this token's streams of output" });
      openByComputer.set(computerId, open + 1);
      try {
        for await (const message of handler(request, signal, caller)) {
          unread.count++;
          try {
            yield message;
          } finally {
            unread.count--;
          }
        }
      } finally {
        const left = (openByComputer.get(computerId) ?? 0) - 1;
        if (left > 0) openByComputer.set(computerId, left);
        else openByComputer.delete(computerId);
      }
    };
  }

  return { ...processes, exec: limited(processes.exec), attach: limited(processes.attach) };
}
