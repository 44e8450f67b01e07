import { expect, test } from 'vitest';
import { Cause } from '../../shared/api.js';
import { MIB } from '../../shared/units.js';
import { diskVerdict, noteUsage } from './verdict.js';

/** Samples of a 1,000 MiB disk, one at each tick from 0. The command began at tick 1. */
function verdict(freeMib, { complained = false, peakMib = 2, underQuota = false }) {
  const usage = (mib) => ({ sizeBytes: 1000 * MIB, freeBytes: mib * MIB, underQuota });
  const history = freeMib.reduce((before, mib, at) => noteUsage(before, usage(mib), at), {});
  return diskVerdict(history, { beganAt: 1, complained, peakBytes: peakMib * MIB });
}

test.each([
  ['fills it and says so', [900, 0], { complained: true }, Cause.DISK_FULL],
  ['fills it in silence', [900, 0], { peakMib: 400 }, Cause.DISK_FULL],
  ['finds it full and says so', [0, 0], { complained: true }, Cause.DISK_FULL],
  ['nearly fills it, and cleans up', [900, 30, 900], { complained: true }, Cause.DISK_FULL],
  ['fills it and cleans up between two samples', [100, 100], { complained: true, peakMib: 101 }, Cause.DISK_FULL],
  ["runs into its host's quota", [20, 0], { complained: true, underQuota: true }, Cause.HOST_DISK_FULL],
  ['only says so', [900, 900], { complained: true }, undefined],
  ['says so after room was made', [0, 900], { complained: true }, undefined],
  ['fails for its own reasons on a full disk', [0, 0], { peakMib: 400 }, undefined],
  ['fails while another fills it', [900, 0], {}, undefined],
])('a command that %s', (_, samples, command, cause) => {
  expect(verdict(samples, command)).toBe(cause);
});
