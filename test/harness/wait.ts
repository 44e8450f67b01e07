import { setTimeout as sleep } from 'node:timers/promises';

/** Polls until the probe gives something truthy, and returns that. */
export async function until(what, probe, timeoutMs = 60_000) {
  const giveUpAt = performance.now() + timeoutMs;
  for (;;) {
    const value = await probe();
    if (value) return value;
    if (performance.now() > giveUpAt) throw new Error(`gave up waiting for ${what}`);
    await sleep(20);
  }
}

export async function collect(iterable) {
  const all = [];
  for await (const item of iterable) all.push(item);
  return all;
}

/** The error that a call is refused with. */
export function refusal(call) {
  return (call[Symbol.asyncIterator] ? collect(call) : call).then(
    (value) => Promise.reject(new Error(`expected a refusal, got ${JSON.stringify(value)}`)),
    (error) => error,
  );
}

/** Reads a command's output until it holds the text, and returns all that was read. */
export async function readUntil(command, wanted) {
  let seen = '';
  for await (const { text } of command) if ((seen += text).includes(wanted)) return seen;
  throw new Error(`the command ended without printing ${wanted}: ${seen}`);
}
