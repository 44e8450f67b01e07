import type { Command } from 'commander';
import { present } from '../../client/api.js';
import { findTarget } from '../../client/target.js';
import { TokenRole } from '../../shared/api.js';
import { toDuration } from '../../shared/clock.js';
import { clientOptions, withClient } from '../connect.js';
import type { ConnectFlags } from '../flags.js';
import { note, say, sayJson } from '../output.js';
import { shellQuote, typedCommand } from '../shell-quote.js';

type Flags = ConnectFlags & { name: string; expires?: number; json?: boolean };

export function e2bEnv(flags: Flags, command: Command): Promise<void> {
  return withClient(flags, async (casulo) => {
    // Asked first, so that a failure leaves no token behind.
    const { apiUrl, sandboxUrl } = await casulo.api.sandboxes.getE2bAddresses({});
    const { token, tenant } = await casulo.caller();
    let secret: string;
    if (token.role === TokenRole.ADMIN) {
      const lifetime = flags.expires ? toDuration(flags.expires) : undefined;
      const made = await casulo.api.tokens.createToken({ name: flags.name, role: TokenRole.CALLER, lifetime });
      const { id } = present(made.token);
      note(
        `the key is the new caller token ${id} of the tenant ${tenant.id}. To end it: ${typedCommand('token revoke', id)}`,
      );
      secret = made.secret;
    } else {
      if (flags.expires || command.getOptionValueSource('name') !== 'default')
        command.error("error: --name and --expires are for a new token, which only an admin's token can make.");
      note(`the key is your own token, ${token.id}, since only an admin can make another.`);
      secret = present(findTarget(clientOptions(flags)).token);
    }
    const variables = { E2B_API_URL: apiUrl, E2B_SANDBOX_URL: sandboxUrl, E2B_API_KEY: `e2b_${secret}` };
    if (flags.json) return sayJson(variables);
    for (const [name, value] of Object.entries(variables)) say(`export ${name}=${shellQuote(value)}`);
  });
}
