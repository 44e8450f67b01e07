// What a chat backend does about a conversation's connections: its credentials, and the answers to its questions.
import { Answer, ProcessRole, TurnState } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import { isShared } from './names.js';
import { VALUE_PREFIX } from './permits.js';
import { RevisedConversation } from './revisions.js';

const NAMES = ['KEY', 'TOKEN'];
const KEYED = ['one.listed.test', 'two.listed.test', 'three.listed.test'];
const UNLISTED = ['a.test', 'b.test', 'c.test:22'];
const FLOOD = Array.from({ length: LIMITS.questions.unanswered + 2 }, (_, index) => `flood${index}.test`);
const ANSWERS = [Answer.ALLOW_TURN, Answer.ALLOW_CONVERSATION, Answer.REFUSE];

export class OnlineConversation extends RevisedConversation {
  /** The person and the backend act at any moment, whatever else the conversation is doing. */
  run() {
    return Promise.all([super.run(), this.keepAnswering(), this.keepChangingPermits()]);
  }

  protected connections() {
    const { chance } = this.world;
    const hosts = [chance.pick(KEYED), chance.pick(KEYED), chance.pick(UNLISTED)];
    return { hosts, burst: chance.odds(0.05) ? FLOOD : [], askedAt: this.world.scheduler.now };
  }

  protected async begin(request) {
    const { world } = this;
    const { chance, scheduler } = world;
    const credentials = !isShared(this.agentId) && chance.odds(0.3) ? this.newCredential(this.conversationId) : {};
    const askedAt = scheduler.now;
    const answer = await super.begin({ ...request, credentials });
    if (!answer.turn) return answer;
    const { id: turnId, computerId } = answer.turn;
    this.wereSet(askedAt, this.conversationId, credentials);
    if (chance.odds(0.3)) return answer;
    // It outlives the turn.
    const command = JSON.stringify({ ms: chance.between(2000, 12_000), ending: 'fail', ...this.connections() });
    const role = ProcessRole.BACKGROUND;
    await this.ask('processes', 'exec', { computerId, turnId, processId: this.name('command'), role, command });
    return answer;
  }

  protected async end(turnId, cause) {
    const { database, permits, scheduler } = this.world;
    const [askedAt, { state }] = [scheduler.now, database.turns.get(turnId)];
    const { turn } = await super.end(turnId, cause);
    if (state === TurnState.ENDED || turn?.explanation.cause !== cause) return;
    permits.returned(askedAt, [database.computers.get(turn.computerId)], ({ owner }) => owner === turnId);
  }

  private async keepAnswering() {
    const { world } = this;
    const { chance, database, permits, scheduler } = world;
    while ((await scheduler.sleep(chance.between(100, 4000)), !world.calm)) {
      const {
        id: turnId,
        computerId,
        conversationId,
        state,
        questions = [],
      } = database.turns.get(this.turnIds.at(-1)) ?? {};
      const open = questions.filter(({ answer }) => answer === Answer.UNSPECIFIED || chance.odds(0.2));
      if (state === TurnState.ENDED || open.length === 0) continue;
      const [{ host }, answer, askedAt] = [chance.pick(open), chance.pick(ANSWERS), scheduler.now];
      permits.answers.add(`${turnId} ${host} ${answer}`);
      const { refusal } = await this.ask('turns', 'answerQuestion', { turnId, host, answer });
      const ends = ({ name, owner }) => name === host && [turnId, conversationId].includes(owner);
      if (!refusal && answer === Answer.REFUSE) permits.returned(askedAt, [database.computers.get(computerId)], ends);
    }
  }

  private async keepChangingPermits() {
    const { world } = this;
    const { chance, scheduler } = world;
    while ((await scheduler.sleep(chance.between(500, 8000)), !world.calm)) {
      const owner = isShared(this.agentId) || chance.odds(0.4) ? '' : this.conversationId;
      await this[chance.weighted({ setCredential: 3, removeCredential: 1, revokeHosts: 1 })](owner);
    }
  }

  private async setCredential(conversationId) {
    const [credentials, askedAt] = [this.newCredential(conversationId), this.world.scheduler.now];
    const request = { agentId: this.agentId, conversationId, credentials };
    if (!(await this.ask('network', 'setCredentials', request)).refusal)
      this.wereSet(askedAt, conversationId, credentials);
  }

  private async removeCredential(conversationId) {
    const { chance, permits, scheduler } = this.world;
    const [names, askedAt] = [[chance.pick(NAMES)], scheduler.now];
    const { refusal } = await this.ask('network', 'removeCredentials', {
      agentId: this.agentId,
      conversationId,
      names,
    });
    const ends = ({ name, owner }) => names.includes(name) && owner === conversationId;
    if (!refusal) permits.returned(askedAt, this.computersOf(conversationId), ends);
  }

  private async revokeHosts() {
    const { agentId, conversationId, world } = this;
    const askedAt = world.scheduler.now;
    const { revokedHosts } = await this.ask('network', 'revokeHosts', { agentId, conversationId, hosts: UNLISTED });
    if (revokedHosts?.length) world.reach('hosts revoked');
    const ends = ({ name, owner }) => UNLISTED.includes(name) && owner === conversationId;
    if (revokedHosts) world.permits.returned(askedAt, this.computersOf(''), ends);
  }

  private newCredential(conversationId) {
    const { chance, permits } = this.world;
    const value = `${VALUE_PREFIX}${this.name('value')}`;
    permits.values.set(value, `${this.agentId} ${conversationId}`);
    return { [chance.pick(NAMES)]: { value, hosts: [chance.pick(KEYED)] } };
  }

  /** A conversation's also takes the place of its agent's. */
  private wereSet(askedAt, conversationId, credentials) {
    const ends = ({ name, owner }) => name in credentials && (!!conversationId || !owner);
    const values = Object.values(credentials).map(({ value }) => value);
    this.world.permits.returned(askedAt, this.computersOf(conversationId), ends, values);
  }

  /** With no conversation, all the agent's. */
  private computersOf(conversationId) {
    return [...this.world.database.computers.values()].filter(
      (row) => row.agentId === this.agentId && (!conversationId || row.conversationId === conversationId),
    );
  }
}
