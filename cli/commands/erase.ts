import { present } from '../../client/api.js';
import type { Casulo } from '../../client/index.js';
import { allPages } from '../../client/pages.js';
import { Erasure, ErasureStep } from '../../shared/api.js';
import { hasReason, quoted, SetupError } from '../../shared/errors.js';
import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { erasedThing } from '../audit-words.js';
import { confirm } from '../confirm.js';
import { type Conversation, latestTurn, listComputers, outsideTenant, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { ago, amount, note, printable, say, sayJson, sayTable } from '../output.js';
import { utc } from '../times.js';

type Flags = ConnectFlags & { json?: boolean; wait: boolean; yes?: boolean; force?: boolean };

const FOR_GOOD = 'files, checkpoints, saved data, turns and events. It cannot be undone.';
const STEP_WORDS: Partial<Record<ErasureStep, string>> = {
  [ErasureStep.FILES]: 'removing files',
  [ErasureStep.SAVED_DATA]: 'removing saved data',
  [ErasureStep.ROWS]: 'removing rows',
  [ErasureStep.EVENTS]: 'removing events',
};

export function conversation(conversationId: string, flags: Flags & { agent: string }): Promise<void> {
  const whose = { agentId: flags.agent, conversationId };
  return withClient(flags, async (casulo) => {
    const name = printable(
      `the conversation ${quoted(conversationId)} of agent ${quoted(flags.agent)} in ${await tenantOf(casulo)}`,
    );
    if (!flags.force && !(await isKnown(casulo, whose)))
      throw unknown(`${name} has no computer and no turn. Check the id, --agent and --tenant.`);
    if (!flags.yes) await confirm(`This erases ${name}, with its ${FOR_GOOD}`);
    await report(casulo, await casulo.eraseConversation(whose, { wait: false }), flags);
  });
}

export function agent(agentId: string, flags: Flags): Promise<void> {
  return withClient(flags, async (casulo) => {
    const name = printable(`the agent ${quoted(agentId)} in ${await tenantOf(casulo)}`);
    await casulo.api.agents.getAgent({ agentId }).catch((error: unknown) => {
      if (!hasReason(error, 'AGENT_NOT_FOUND', 'BEING_ERASED')) throw error;
      if (!flags.force && hasReason(error, 'AGENT_NOT_FOUND'))
        throw unknown(`${name} does not exist. Check the id and --tenant.`);
    });
    if (!flags.yes) await confirm(`This erases ${name}, with all its conversations and their ${FOR_GOOD}`);
    await report(casulo, await casulo.eraseAgent(agentId, { wait: false }), flags);
  });
}

export function tenant(id: string, flags: Flags): Promise<void> {
  return outsideTenant(flags, async (casulo) => {
    if (id === DEFAULT_TENANT)
      throw new SetupError('The tenant "default" cannot be erased. Erase its agents with "casulo erase agent".');
    const stored = amount((await casulo.getTenant(id)).use?.storedBytes ?? 0);
    if (!flags.yes)
      await confirm(`This erases the tenant ${id}, which stores ${stored}, with its tokens, agents, ${FOR_GOOD}`, id);
    await report(casulo, await casulo.eraseTenant(id, { wait: false }), flags);
  });
}

export function status(erasureId: string, flags: Flags): Promise<void> {
  return outsideTenant(flags, async (casulo) =>
    report(casulo, present((await casulo.api.erasures.getErasure({ erasureId })).erasure), flags),
  );
}

export async function ls(flags: ConnectFlags & { json?: boolean }): Promise<void> {
  const erasures = (await outsideTenant(flags, ({ api }) => allPages(api.erasures.listErasures)))
    .flatMap((page) => page.erasures)
    .filter((erasure) => !flags.tenant || erasure.tenant === flags.tenant);
  if (flags.json) return sayJson(erasures.map((erasure) => Erasure.toJSON(erasure)));
  if (erasures.length === 0) return say('No erasure is under way.');
  sayTable(
    ['ERASURE', 'OF', 'TENANT', 'BEGAN', 'STEP'],
    erasures.map((each) => [each.id, erasedThing(each), each.tenant, ago(each.beginTime), progressOf(each)]),
    { wholeLast: true },
  );
}

/** To erase a mistyped id would succeed, and seem to prove that the real one is gone. */
function unknown(why: string): SetupError {
  return new SetupError(
    `Nothing was erased: ${why} If it was deleted, --force erases what is left of it, such as its events.`,
  );
}

async function tenantOf(casulo: Casulo): Promise<string> {
  return `the tenant ${(await casulo.caller()).tenant.id}`;
}

async function isKnown(casulo: Casulo, whose: Conversation): Promise<boolean> {
  return (await latestTurn(casulo, whose)) !== undefined || (await listComputers(casulo, whose)).length > 0;
}

function progressOf({ step, problem }: Erasure): string {
  return `${STEP_WORDS[step] ?? 'beginning'}${problem && `. ${problem}`}`;
}

async function report(casulo: Casulo, found: Erasure, { wait, json }: Flags): Promise<void> {
  const { id } = found;
  let erasure = found;
  if (wait && erasure.step !== ErasureStep.DONE) {
    note(`waiting for the erasure ${id}, which goes on even if you stop this.`);
    let told = '';
    const onProgress = (now: Erasure): void => {
      if (now.step !== ErasureStep.DONE && progressOf(now) !== told) note(printable((told = progressOf(now))));
    };
    erasure = await casulo.awaitErasure(id, { onProgress });
  }
  if (json) return sayJson(Erasure.toJSON(erasure));
  if (erasure.step === ErasureStep.DONE)
    return say(`The ${erasedThing(erasure)} was erased at ${utc(erasure.endTime)}. Keep this id as the proof: ${id}`);
  say(`The ${erasedThing(erasure)} is being erased: ${printable(progressOf(erasure))}`);
  say(`To wait until it is done: casulo erase status ${id}`);
}
