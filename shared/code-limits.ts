import { CasuloError } from './errors.js';
import { MIB } from './units.js';

/** The code interpreter's limits, which docs/code.md lists. */
export const CODE_LIMITS = {
  kernelsPerComputer: 16,
  callsPerComputer: 64,
  // One result is one message.
  resultBytes: 3 * MIB,
  tableRows: 1000,
  startSeconds: 60,
  interruptSeconds: 5,
} as const;

export function tooManyKernels(): CasuloError {
  return new CasuloError(
    'LIMIT_EXCEEDED',
    `The computer has ${CODE_LIMITS.kernelsPerComputer} kernels. Stop one first.`,
  );
}
