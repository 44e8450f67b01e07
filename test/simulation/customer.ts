// What the backend of one tenant among several does with a conversation.
import { bare } from './names.js';

const BEAT_MS = 1000;
/** These are held to a quota. */
const RACING = [
  ...['beginTurn', 'resumeTurn', 'resizeComputer', 'forkCheckpoint', 'createCheckpoint', 'writeFile'],
  ...['createSandbox', 'resumeSandbox', 'forkSandbox'],
];
const ON_A_COMPUTER = [
  ['computers', 'getComputer'],
  ['computers', 'discardComputer'],
  ['computers', 'hibernateComputer'],
  ['checkpoints', 'listHistory'],
  ['files', 'statFile'],
];
const LISTS = [
  ['computers', 'listComputers'],
  ['turns', 'listTurns'],
  ['checkpoints', 'listCheckpoints'],
];

export const asCustomer = (Conversation) =>
  class extends Conversation {
    /** It names what is another tenant's. */
    async mistake() {
      const { world } = this;
      const { chance, database } = world;
      const others = [...database.turns.values()].filter(({ tenant }) => tenant !== this.tenant);
      const { id, tenant, computerId } = chance.pick(others) ?? {};
      if (!id) return;
      const { turn } = await this.ask('turns', 'getTurn', { turnId: bare(tenant, id) });
      if (turn) world.reach('one turn id in two tenants');
      const [service, method] = chance.pick(ON_A_COMPUTER);
      const { refusal } = await this.ask(service, method, { computerId, path: 'any' });
      const hidden = refusal && !['COMPUTER_DISCARDED', 'FILE_NOT_FOUND', 'TURN_IN_PROGRESS'].includes(refusal);
      world.check(hidden, 'tenants', `${method} of ${this.tenant} got to ${computerId}, which is ${tenant}'s`);
      if (refusal === 'COMPUTER_NOT_FOUND') world.reach("another tenant's computer not found");
    }

    async list() {
      const { world } = this;
      const { chance } = world;
      if (chance.odds(0.15)) return this.ask('events', 'watchEvents', { untilNow: true });
      if (chance.odds(0.3)) return this.ask('usage', 'sumUsage', { groupBy: ['tenant', 'label:user'] });
      const plan = chance.pick(['', 'free', 'paid']);
      const { computers = [], turns = [] } = await this.ask(...chance.pick(LISTS), { labels: plan ? { plan } : {} });
      if (plan && computers.length + turns.length > 0) world.reach('list filtered by a label');
    }

    protected begin(request) {
      const { chance } = this.world;
      const labels = chance.odds(0.6) ? { user: userOf(request), plan: chance.pick(['free', 'paid', '']) } : {};
      return super.begin({ ...request, labels, turnLabels: { kind: chance.pick(['question', 'task', '']) } });
    }

    /** Most calls wait for a beat that all conversations share, so that they race. */
    protected async ask(service, method, ...rest) {
      const { chance, scheduler } = this.world;
      const races = RACING.includes(method) && !rest[0][0]?.turnId && chance.odds(0.8);
      if (races) await scheduler.sleep(BEAT_MS - (scheduler.now % BEAT_MS));
      return super.ask(service, method, ...rest);
    }
  };

/** The value of a label that only this conversation has. */
export const userOf = ({ conversationId }) => `(${conversationId})`;
