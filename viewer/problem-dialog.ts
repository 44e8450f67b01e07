import type { InputQueue } from './input-queue.js';
import { canBeTyped, typeText } from './keyboard.js';
import { say } from './words.js';

/** Says why input did not arrive, until the person closes it. */
export class ProblemDialog {
  private readonly message: HTMLElement;
  private readonly typeIt: HTMLElement;

  constructor(
    private readonly dialog: HTMLDialogElement,
    private readonly queue: InputQueue,
  ) {
    this.message = dialog.querySelector('p') as HTMLElement;
    this.typeIt = dialog.querySelector('#type-it') as HTMLElement;
    dialog.addEventListener('cancel', () => queue.dismiss());
    dialog.querySelector('#ok')?.addEventListener('click', () => queue.dismiss());
    this.typeIt.addEventListener('click', () => {
      const text = queue.problem?.text ?? '';
      queue.dismiss();
      typeText(queue, text);
    });
  }

  show(locale: string): void {
    const { problem } = this.queue;
    if (!problem) return this.dialog.close();
    if (this.dialog.open) return;
    this.message.textContent = say(problem.phrase, locale);
    this.typeIt.textContent = say('typeIt', locale);
    this.typeIt.hidden = !canBeTyped(problem.text ?? '');
    this.dialog.showModal();
    // On a button, the Enter that ends a password would close it unread.
    this.message.focus();
  }
}
