import { type CasuloEvent, Cause, type Turn } from '../../client/index.js';
import { systemClock as clock } from '../../shared/clock.js';
import { GIB } from '../../shared/units.js';
import { say } from '../output.js';
import type { Stage } from './stage.js';

/** One renewal each half second, which four constantly touched computers use up by themselves. */
export const DEMO_RENEWAL = { idleTimeout: 4000, renewalInterval: 500, renewalCapacity: 1 };
const BUSY = ['busy-1', 'busy-2'];
const TOUCHED = ['touched-1', 'touched-2', 'touched-3', 'touched-4', 'touched-5'];
const TURN_SECONDS = (5 * DEMO_RENEWAL.idleTimeout) / 1000;
/** These computers only sleep, so the scene may promise more memory than a small host has. */
export const RENEWAL_SCENE_BYTES = 4 * GIB;

export async function renewalScene(stage: Stage): Promise<void> {
  const { casulo } = stage;
  stage.scene('1. The turn that hibernated mid-sentence');
  stage.tell(
    `Here a computer hibernates after ${DEMO_RENEWAL.idleTimeout / 1000} seconds unless it is renewed, and the node renews ` +
      `only one at a time. ${TOUCHED.length} computers are touched without pause, which alone would take every renewal. ` +
      `Meanwhile ${BUSY.length} agents each work on a turn of ${TURN_SECONDS} seconds, five idle timeouts, and one conversation sits idle.`,
  );
  const agentId = 'small';
  await casulo.api.agents.putAgent({ agent: { id: agentId, size: '1cpu-512mb' } });
  const computerOf = (conversationId: string): Promise<string> =>
    casulo.turn({ agentId, conversationId }, (turn) => turn.computerId);

  const over = new AbortController();
  const touching: Promise<unknown>[] = [];
  for (const conversationId of TOUCHED) {
    const computer = casulo.computer(await computerOf(conversationId));
    const touch = async (): Promise<void> => {
      while (!over.signal.aborted) await Promise.all([computer.exec('true'), clock.sleep(300)]);
    };
    touching.push(touch().catch(() => undefined));
  }

  const about = (names: string[]) => (event: CasuloEvent) => names.includes(event.data.computer?.conversationId ?? '');
  const hibernations = (names: string[]): number =>
    stage.events.filter(about(names)).filter((event) => event.type === 'computer.hibernated').length;
  try {
    stage.shows = (event) =>
      (about(BUSY)(event) && event.type !== 'computer.created') ||
      (about(['idle'])(event) && event.type === 'computer.hibernated');
    await computerOf('idle');
    const work = async (turn: Turn): Promise<Cause> => {
      for (let done = 0; done < TURN_SECONDS; done += TURN_SECONDS / 4) {
        await turn.exec(`sleep ${TURN_SECONDS / 4}`);
        if (turn.info.conversationId !== BUSY[0]) continue;
        stage.moment(
          `(busy computers hibernated ${hibernations(BUSY)} times so far, touched ones ${hibernations(TOUCHED)})`,
        );
      }
      return (await turn.end()).explanation?.cause ?? Cause.UNSPECIFIED;
    };
    const causes = await Promise.all(BUSY.map((conversationId) => casulo.turn({ agentId, conversationId }, work)));
    for (const name of BUSY) await stage.awaitEvent((event) => event.type === 'turn.ended' && about([name])(event));
    stage.shows = () => false;
    stage.expect(
      causes.every((cause) => cause === Cause.COMPLETED) && hibernations(BUSY) === 0,
      'a busy computer hibernated',
    );
    stage.expect(hibernations(['idle']) === 1, 'the idle computer did not hibernate');
  } finally {
    over.abort();
    await Promise.all(touching);
  }
  say();
  stage.tell(
    'Prevented: busy computers are renewed first. Both turns finished, and neither computer hibernated. The idle one did.',
  );
}
