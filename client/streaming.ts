// Turns whose work goes on after their callback has returned, as a model's streamed answer does.
import { setImmediate } from 'node:timers/promises';
import { Cause } from '../shared/api.js';
import { toMs } from '../shared/clock.js';
import { CasuloError, messageOf } from '../shared/errors.js';
import { present } from './api.js';
import { invalid } from './checks.js';
import type { Turn } from './turn.js';

type Ending = Cause.COMPLETED | Cause.CANCELLED | Cause.FAILED;
type End = (cause: Ending) => Promise<void>;

/** What `streamText` of Vercel's AI SDK returns. */
export interface ModelStream {
  readonly fullStream: ReadableStream<unknown>;
  consumeStream(): unknown;
}

export type Streamable = ModelStream | Response | ReadableStream<unknown> | AsyncIterable<unknown>;

/** What `streamTurn` gives back for it. */
export type Streamed<T extends Streamable> = T extends ModelStream | Response
  ? T
  : T extends ReadableStream<infer Piece> | AsyncIterable<infer Piece>
    ? ReadableStream<Piece> & AsyncIterable<Piece>
    : never;

/** Its other ways to be read, such as `toUIMessageStreamResponse()`, go through these. */
const MODEL_STREAMS = ['stream', 'fullStream', 'textStream', 'partialOutputStream', 'elementStream'];

/** Merely getting `fullStream` would make one. */
export const isModelStream = (value: unknown): value is ModelStream =>
  'fullStream' in Object(value) && typeof (value as ModelStream).consumeStream === 'function';

const keyOf = (agentId: string, conversationId: string): string => JSON.stringify([agentId, conversationId]);

/** One client's turns that are kept busy by a stream. */
export class StreamingTurns {
  private readonly held = new Map<string, { ending?: Promise<void> }>();

  /** Returns what to read in the stream's place. */
  hold(turn: Turn, stream: unknown): unknown {
    const held: { ending?: Promise<void> } = {};
    const key = keyOf(turn.info.agentId, turn.info.conversationId);
    const finish: End = async (cause) => {
      try {
        if (turn.ownsWork || cause === Cause.FAILED) await turn.end(cause);
      } catch (error) {
        if (cause === Cause.COMPLETED) throw error;
      } finally {
        if (this.held.get(key) === held) this.held.delete(key);
      }
    };
    const end: End = (cause) => (held.ending ??= finish(cause));
    const followed = follow(stream, end, toMs(present(turn.info.signalTimeout)));
    this.held.set(key, held);
    return followed;
  }

  /** A model's text is known a moment before its turn has ended, and the next turn must not be refused for that. */
  async settled(agentId: string, conversationId: string): Promise<void> {
    const held = this.held.get(keyOf(agentId, conversationId));
    if (!held) return;
    await setImmediate();
    await held.ending?.catch(() => undefined);
  }
}

function follow(stream: unknown, end: End, unreadMs: number): unknown {
  if (isModelStream(stream)) return followModel(stream, end);
  if (stream instanceof Response && stream.body) return new Response(relay(stream.body, end, unreadMs), stream);
  if (Symbol.asyncIterator in Object(stream)) return relay(stream as AsyncIterable<unknown>, end, unreadMs);
  throw invalid(
    'The callback of streamTurn must return a stream, a Response with a body, or the result of streamText. For any other work, use casulo.turn.',
  );
}

/** Any number of readers get a copy of its stream. One more, here, sees how it ends even if nobody else reads. */
function followModel(model: ModelStream, end: End): ModelStream {
  const own = relay(model.fullStream, end).getReader();
  const over = (async () => {
    while (!(await own.read()).done);
  })();
  let readers = 0;
  over.catch((error: unknown) => readers > 0 || process.emitWarning(`A turn's stream failed: ${messageOf(error)}`));
  // A reader learns of the end once the turn has ended, and the last one to leave cancels the turn.
  const leave: End = async (cause) => {
    if (cause !== Cause.CANCELLED) await over;
    else if (--readers === 0) await own.cancel().catch(() => undefined);
  };
  for (const name of MODEL_STREAMS.filter((each) => each in model)) {
    const get = (): ReadableStream<unknown> => {
      const copy = Reflect.get(Object.getPrototypeOf(model) as object, name, model) as ReadableStream<unknown>;
      readers++;
      return relay(copy, leave);
    };
    if (!Object.hasOwn(model, name)) Object.defineProperty(model, name, { get, configurable: true });
  }
  return model;
}

/** The same pieces, at the reader's pace. The reader hears of their end only after `end` has returned. */
function relay<Piece>(source: AsyncIterable<Piece>, end: End, unreadMs?: number): ReadableStream<Piece> {
  const pieces = piecesOf(source);
  let cause: Ending = Cause.COMPLETED;
  let finished = false;
  let timer: NodeJS.Timeout | undefined;
  let abandoned = false;
  const abandon = (reason: unknown): Promise<void> => {
    abandoned = true;
    clearTimeout(timer);
    // Not waited for: a generator stops only at its next piece, which may take the turn's end to come.
    pieces.cancel(reason).catch(() => undefined);
    return end(finished || cause === Cause.FAILED ? cause : Cause.CANCELLED);
  };
  const awaitReader = (controller: ReadableStreamDefaultController<Piece>): void => {
    if (unreadMs === undefined) return;
    timer = setTimeout(() => {
      const error = new CasuloError(
        'CANCELLED',
        `Nobody read the stream for ${unreadMs / 1000} s, so its turn was cancelled.`,
      );
      controller.error(error);
      abandon(error).catch(() => undefined);
    }, unreadMs).unref();
  };
  const pull = async (controller: ReadableStreamDefaultController<Piece>): Promise<void> => {
    clearTimeout(timer);
    const next = await pieces.read().catch(async (error: unknown) => {
      if (!abandoned) await end(error instanceof Error && error.name === 'AbortError' ? Cause.CANCELLED : Cause.FAILED);
      throw error;
    });
    if (abandoned) return;
    if (next.done) return end(cause).then(() => void (abandoned || controller.close()));
    // Model SDKs tell of a failure in a piece, and then close their stream as usual.
    const { type } = Object(next.value) as { type?: unknown };
    if (type === 'error') cause = Cause.FAILED;
    if (type === 'abort') cause = Cause.CANCELLED;
    finished = type === 'finish';
    awaitReader(controller);
    controller.enqueue(next.value);
  };
  return new ReadableStream<Piece>({ start: awaitReader, pull, cancel: abandon }, { highWaterMark: 0 });
}

interface Pieces<Piece> {
  read(): Promise<{ done: true } | { done?: false; value: Piece }>;
  cancel(reason: unknown): Promise<unknown>;
}

/** A web stream's own reader can cancel it in the middle of a read, and its iterator cannot. */
function piecesOf<Piece>(source: AsyncIterable<Piece>): Pieces<Piece> {
  if (source instanceof ReadableStream) return (source as ReadableStream<Piece>).getReader();
  const iterator = source[Symbol.asyncIterator]();
  return { read: async () => iterator.next(), cancel: async () => iterator.return?.() };
}
