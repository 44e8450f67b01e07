import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CALL_WINDOW_BYTES, ConsoleCall } from './console-call.js';

const idle = () => new Promise(setImmediate);

test('messages of any size arrive in order, and within the window', async () => {
  const size = fc.oneof(fc.nat(100), fc.nat(2 * CALL_WINDOW_BYTES));
  const property = fc.asyncProperty(fc.array(size, { maxLength: 40 }), async (sizes) => {
    const allowed = [];
    const sender = new ConsoleCall((part) => setImmediate(() => allowed.push(reader.receive(part))));
    const reader = new ConsoleCall((part) => setImmediate(() => sender.receive(part)));
    const sending = (async () => {
      for (const bytes of sizes) await sender.write(new Uint8Array(bytes));
      setImmediate(() => reader.receive({ $case: 'end', value: true }));
    })();
    const read = [];
    for await (const { length } of reader.read()) read.push(length);
    await sending;
    expect([read, allowed]).toEqual([sizes, sizes.map(() => true)]);
  });
  await fc.assert(property, { numRuns: 50 });
});

test('a sender waits for its reader, and one that does not is noticed', async () => {
  const message = new Uint8Array(CALL_WINDOW_BYTES);
  const reader = new ConsoleCall(() => {});
  let waited = true;
  void new ConsoleCall((part) => reader.receive(part)).write(message).then(() => (waited = false));
  await idle();
  expect([waited, reader.receive({ $case: 'message', value: message })]).toEqual([true, false]);
});

test('a call that fails gives what had arrived, and then the error, never an end', async () => {
  const call = new ConsoleCall(() => {});
  call.receive({ $case: 'message', value: new Uint8Array(1) });
  call.fail(new Error('cut'));
  const messages = call.read();
  expect((await messages.next()).value).toHaveLength(1);
  await expect(messages.next()).rejects.toThrow('cut');
});
