import { expect, test } from 'vitest';
import { Shortage } from '../../shared/guest-protocol.js';
import { MIB } from '../../shared/units.js';
import { complaintIn, lastComplaints } from './complaint.js';
import { OutputLog } from './output-log.js';

const collection = (mib) => `[7:0x20] 522 ms: Mark-Compact 31.6 (64.5) -> ${mib}.6 (640.5) MB, 31.92 / 0.00 ms\n`;
const fatal = (where) => `FATAL ERROR: ${where} Allocation failed - JavaScript heap out of memory\n`;

test.each([
  [collection(30) + collection(600) + fatal('Reached heap limit'), Shortage.NODE_HEAP, 600],
  [collection(600) + fatal('invalid table size'), Shortage.ALLOCATION, 0],
  [fatal('Reached heap limit'), Shortage.ALLOCATION, 0],
  ['Exception in thread "main" java.lang.OutOfMemoryError: Java heap space', Shortage.JAVA_HEAP, 0],
  ['Worker terminated due to reaching memory limit: JS heap out of memory', Shortage.NODE_HEAP, 0],
])('%j', (text, shortage, mib) => {
  expect(complaintIn(text)).toEqual({ shortage, heapBytes: mib * MIB });
});

test('only the end of the output is read, across both streams', () => {
  const log = new OutputLog();
  log.append('stdout', Buffer.alloc(MIB - 5, 'é'));
  log.append('stderr', Buffer.from('MemoryError'));
  expect(lastComplaints(log).complaint.shortage).toBe(Shortage.ALLOCATION);
  log.append('stdout', Buffer.alloc(MIB, 'x'));
  expect(lastComplaints(log).complaint).toBeUndefined();
});
