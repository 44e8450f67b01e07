// What a program does with one sandbox after another.
import { SandboxEnd } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { VALUE_PREFIX } from './permits.js';
import { RevisedConversation } from './revisions.js';
import { TIMEOUTS_MS } from './sandboxes.js';

export const SANDBOX_HABITS = {
  ...{ turn: 2, work: 5, pause: 4, resume: 6, forkSandbox: 2, setTimeout: 2, setNetwork: 3, listSandboxes: 1 },
  ...{ checkpoint: 1, touch: 1, leave: 1, discard: 1 },
};

export class SandboxUser extends RevisedConversation {
  private readonly program = this.conversationId;
  private calls = 0;

  /** It makes a new sandbox, and leaves the last to its timeout. */
  async turn() {
    const { chance, permits } = this.world;
    const value = `${VALUE_PREFIX}variable`;
    permits.values.set(value, 'a sandbox');
    const { sandbox } = await this.ask('sandboxes', 'createSandbox', {
      template: (chance.odds(0.4) && this.anyName()) || this.agentId,
      requestId: chance.odds(0.6) ? `${this.program}-create${++this.calls}` : '',
      timeout: this.timeout(),
      atTimeout: chance.pick([SandboxEnd.DISCARD, SandboxEnd.PAUSE, SandboxEnd.STOP]),
      metadata: { plan: chance.pick(['free', 'paid', '']) },
      env: { OWN: value },
      network: this.network(),
    });
    await this.goOnIn(sandbox);
  }

  work() {
    const { turnId } = this.world.database.computers.get(this.computerId).sandbox;
    return turnId ? this.write(turnId) : this.resume();
  }

  pause() {
    return this.tell('pauseSandbox', { stop: this.world.chance.odds(0.5) });
  }

  async resume() {
    const request = { timeout: this.timeout(), reboot: this.world.chance.odds(0.3) };
    const { sandbox, refusal } = await this.tell('resumeSandbox', request);
    if (refusal === 'UNSAVED_WORK') await this.retrieve();
    await this.goOnIn(sandbox);
  }

  async forkSandbox() {
    const request = { count: this.world.chance.pick([1, 1, 2]), timeout: this.timeout() };
    const { forks = [] } = await this.tell('forkSandbox', request);
    await this.goOnIn(forks[0]?.sandbox);
  }

  setTimeout() {
    return this.tell('setSandboxTimeout', { timeout: this.timeout() });
  }

  setNetwork() {
    return this.tell('setSandboxNetwork', { network: this.network() });
  }

  listSandboxes() {
    const { chance, sandboxes } = this.world;
    const metadata = chance.odds(0.5) ? { plan: chance.pick(['free', 'paid', '']) } : {};
    const filter = { metadata, running: chance.pick([true, false, undefined]), oldestFirst: chance.odds(0.5) };
    return sandboxes.checkList(this.tenant, filter);
  }

  private async goOnIn(sandbox) {
    if (!sandbox) return;
    const { id: computerId, agentId, sandbox: status } = sandbox.computer;
    if (computerId !== this.computerId) this.turnIds = [];
    Object.assign(this, { conversationId: sandbox.id, computerId, agentId });
    if (!status.turnId) return;
    this.turnIds.push(status.turnId);
    await this.readBack();
    if (this.world.chance.odds(0.6)) await this.write(status.turnId);
  }

  private async tell(method, request) {
    const answer = await this.ask('sandboxes', method, { sandboxId: this.conversationId, ...request });
    if (answer.refusal === 'SANDBOX_NOT_FOUND') this.computerId = undefined;
    return answer;
  }

  private timeout() {
    return toDuration(this.world.chance.pick(TIMEOUTS_MS));
  }

  /** Each has a name that no other has. */
  private network() {
    const { chance } = this.world;
    const deny = chance.pick([[], ['0.0.0.0/0']]);
    return chance.odds(0.3) ? undefined : { allow: [`own${++this.calls}.test`], deny };
  }
}
