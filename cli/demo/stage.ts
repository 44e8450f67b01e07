import type { Casulo, CasuloEvent } from '../../client/index.js';
import { Condition } from '../../shared/condition.js';
import { SetupError } from '../../shared/errors.js';
import { describeEvent } from '../event-line.js';
import { say } from '../output.js';

const WIDTH = 100;
const EVENT_PATIENCE_MS = 15_000;

/** What a scene plays on: a client, the events so far, and the terminal. */
export class Stage {
  readonly events: CasuloEvent[] = [];
  /** Which events the audience sees as they come. */
  shows: (event: CasuloEvent) => boolean = () => false;
  private readonly arrived = new Condition();
  private sceneAt = Date.now();

  constructor(
    readonly casulo: Casulo,
    readonly nodeMemoryBytes: number,
  ) {}

  async listen(events: AsyncIterable<CasuloEvent>): Promise<void> {
    for await (const event of events) {
      this.events.push(event);
      // The scene quotes the explanations itself.
      if (this.shows(event)) this.moment(describeEvent({ ...event, data: { ...event.data, explanation: undefined } }));
      this.arrived.notify();
    }
  }

  async awaitEvent(wanted: (event: CasuloEvent) => boolean): Promise<void> {
    const came = await this.arrived.until(() => this.events.some(wanted), AbortSignal.timeout(EVENT_PATIENCE_MS));
    this.expect(came, 'an event did not arrive on NATS');
  }

  scene(title: string): void {
    say(`\n${process.stdout.isTTY ? `\x1b[1m${title}\x1b[0m` : title}\n`);
    this.sceneAt = Date.now();
  }

  tell(text: string, indent = '  '): void {
    const width = Math.min(process.stdout.columns || WIDTH, WIDTH) - indent.length - 1;
    for (const line of text.match(new RegExp(`\\S.{0,${Math.max(width, 20)}}(?=\\s|$)`, 'g')) ?? []) say(indent + line);
    say();
  }

  moment(text: string): void {
    say(`  ${((Date.now() - this.sceneAt) / 1000).toFixed(1).padStart(5)}s  ${text}`);
  }

  /** The demo says only what it saw. */
  expect(held: boolean, otherwise: string): void {
    if (!held) throw new SetupError(`The demo did not go as it should: ${otherwise}. "casulo doctor" may say why.`);
  }
}
