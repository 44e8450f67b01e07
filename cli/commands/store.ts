import { present } from '../../client/api.js';
import { GetStoreResponse } from '../../shared/api.js';
import { withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { ago, counted, printable, say, sayJson } from '../output.js';
import { checkerOf, NO_STORE } from '../store-checks.js';

export async function store(flags: ConnectFlags & { json?: boolean; check?: boolean }): Promise<void> {
  const answer = await withClient(flags, ({ api }) => api.store.getStore({ check: flags.check }));
  const { url, problem, unsavedComputers, unsavedSinceTime, archivedComputers, retrievingComputers } = present(
    answer.store,
  );
  if (flags.check && (!url || answer.checks.some((check) => check.problem))) process.exitCode = 1;
  if (flags.json) return sayJson(GetStoreResponse.toJSON(answer));
  if (!url) return say(problem || NO_STORE);
  const oldest = unsavedSinceTime ? `, the oldest work from ${ago(unsavedSinceTime)}` : '';
  say(`Store       ${printable(url)}`);
  say(`State       ${problem ? `failing, so saves wait. ${printable(problem)}` : 'working'}`);
  say(`Unsaved     ${counted(unsavedComputers, 'computer')}${oldest}`);
  say(`Archived    ${counted(archivedComputers, 'computer')}`);
  say(`Retrieving  ${counted(retrievingComputers, 'computer')}`);
  if (answer.checks.length > 0) say();
  for (const check of answer.checks) {
    say(check.problem ? `fail  ${checkerOf(check)}: ${printable(check.problem)}` : `ok    ${checkerOf(check)}`);
  }
}
