// Waiting for a computer to come from the object store.
import { type Retrieval, RetrievalStep } from '../shared/api.js';
import { CasuloError, hasReason } from '../shared/errors.js';
import { formatMemory } from '../shared/units.js';
import { typedConversation } from './shell-quote.js';

const CLEAR_LINE = '\r\x1b[K';

export function describeRetrieval({ step, doneBytes, totalBytes }: Retrieval): string {
  if (step === RetrievalStep.WAITING) return 'waiting to start';
  const figures = totalBytes > 0 ? `, ${formatMemory(doneBytes)} of ${formatMemory(totalBytes)}` : '';
  return `fetching its ${step === RetrievalStep.IMAGE ? 'image' : 'files'}${figures}`;
}

export interface ProgressLine {
  /** Unset where standard error is not a terminal. */
  onRetrieval?: (progress: Retrieval) => void;
  /** Call it before anything else is printed. */
  clear: () => void;
}

export function progressLine(): ProgressLine {
  const { stderr } = process;
  let shown = false;
  const onRetrieval = (progress: Retrieval): void => {
    shown = true;
    // A line that wraps cannot be written over.
    const line = `casulo: retrieving the computer: ${describeRetrieval(progress)}`.slice(0, (stderr.columns || 80) - 1);
    stderr.write(CLEAR_LINE + line);
  };
  const clear = (): void => {
    if (shown) stderr.write(CLEAR_LINE);
    shown = false;
  };
  return { onRetrieval: stderr.isTTY ? onRetrieval : undefined, clear };
}

/** Adds to UNSAVED_WORK the command that goes on. Any other error is returned as it is. */
export function withWayOut(error: unknown, conversation: { agentId: string; conversationId: string }): unknown {
  if (!hasReason(error, 'UNSAVED_WORK')) return error;
  const command = `casulo retrieve ${typedConversation(conversation, '--accept-loss')}`;
  return new CasuloError(error.reason, `${error.message}\nTo accept the loss:\n\n  ${command}`);
}
