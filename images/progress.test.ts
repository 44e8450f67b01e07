import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { followEngine } from './progress.js';

const follow = (...messages) =>
  followEngine(Readable.from(messages.map((each) => `${JSON.stringify(each)}\r\n`)), { step() {}, detail() {} });

test('a failure in the stream is thrown, with the lines before it', async () => {
  await expect(follow({ stream: 'Step 1/2\n' }, { errorDetail: { code: 1, message: 'it broke' } })).rejects.toThrow(
    'it broke\n  Step 1/2',
  );
});

test("a stream with no failure gives the image's id", async () => {
  expect(await follow({ status: 'Pulling' }, { aux: { ID: 'sha256:1' } })).toBe('sha256:1');
});
