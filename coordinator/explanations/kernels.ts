import { Cause, type Explanation } from '../../shared/api.js';
import type { CellEnd, KernelDeath } from '../../shared/node-protocol.js';
import type { ComputerRow } from '../store/rows.js';
import { explain, kernelWords } from './explain.js';

const UNKNOWN = { cause: Cause.UNSPECIFIED };

export function explainCellEnd(locale: string, { explanation, death }: CellEnd): Explanation {
  const subject = death && !death.ignoredInterrupt ? 'kernel' : 'code';
  const worded = explain(locale, subject, explanation ?? UNKNOWN, death?.exit?.code);
  return death ? withLoss(locale, worded, death) : worded;
}

/** For a kernel that was started in this boot, and has gone since its last call. A node may no longer know its death. */
export function explainLostKernel(
  { locale, boot, stopExplanation }: Pick<ComputerRow, 'locale' | 'boot' | 'stopExplanation'>,
  startedInBoot: number,
  death: KernelDeath | undefined,
): Explanation {
  const own = death?.exit?.explanation;
  const worded = explain(locale, 'kernel', own ?? UNKNOWN, death?.exit?.code);
  if (death?.ignoredInterrupt) return withLoss(locale, { ...worded, message: '' }, death);
  const stop = boot !== startedInBoot && (!own || own.cause === stopExplanation?.cause) ? stopExplanation : undefined;
  return withLoss(locale, stop ?? worded);
}

function withLoss(locale: string, explanation: Explanation, death?: KernelDeath): Explanation {
  const { ignoredInterrupt, lost } = kernelWords(locale);
  const sentences = [explanation.message, death?.ignoredInterrupt && ignoredInterrupt, lost];
  return { ...explanation, message: sentences.filter(Boolean).join(' ') };
}
