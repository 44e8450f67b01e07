import fc from 'fast-check';
import { expect, test } from 'vitest';
import { CHUNK_BYTES } from '../../shared/limits.js';
import { OutputLog } from './output-log.js';

const write = fc.record({
  stream: fc.constantFrom('stdout', 'stderr'),
  length: fc.oneof(fc.integer({ min: 0, max: 600 }), fc.integer({ min: 0, max: 400_000 }), fc.constant(CHUNK_BYTES)),
  keep: fc.option(fc.integer({ min: 0, max: 800_000 })),
});

test('whatever is still kept reads back as it was written, stream by stream', () => {
  fc.assert(
    fc.property(fc.array(write, { maxLength: 20 }), (writes) => {
      const log = new OutputLog();
      // Each byte's lowest bit says which stream it went to.
      const written = writes.map(({ stream, length }, at) =>
        Buffer.alloc(length, 2 * at + Number(stream === 'stderr')),
      );
      for (const [at, { stream, keep }] of writes.entries()) {
        log.append(stream, written[at]);
        if (keep === null) continue;
        log.trim(keep, log.end);
        expect(log.end - log.start).toBeLessThanOrEqual(Math.max(keep, CHUNK_BYTES));
      }
      const read = [];
      for (let offset = log.start; offset < log.end; offset += read.at(-1).length) {
        const { stream, data } = log.read(offset);
        expect([data[0] % 2, data.at(-1) % 2]).toEqual(Array(2).fill(Number(stream === 'stderr')));
        read.push(data);
      }
      expect(Buffer.concat(read).equals(Buffer.concat(written).subarray(log.start))).toBe(true);
    }),
  );
});

test('nothing that is unread is let go', () => {
  const log = new OutputLog();
  log.append('stdout', Buffer.alloc(1_000_000));
  log.trim(0, 300_000);
  expect(log.start).toBe(262_144);
});
