// Which coordinator a client calls, and as whom.
import { readFileSync } from 'node:fs';
import { connectionPath, DEFAULT_ADDRESS, defaultDataDir, readConnection } from '../shared/connection.js';
import { quoted, SetupError } from '../shared/errors.js';
import { TENANT_HEADER } from '../shared/tenants.js';
import { check, checkOptional, checkOptions, is, type Kind } from './checks.js';
import { withoutOthers } from './connection-fields.js';
import type { Target } from './coordinators.js';
import { isTenantId } from './tenants.js';

export interface CasuloOptions {
  /**
   * `host:port`, or those of a coordinator and its standbys, as a list or between commas.
   * Default: CASULO_ADDRESS, else what connection.json says.
   */
  address?: string | string[];
  /** Default: CASULO_TOKEN, else what connection.json says. */
  token?: string;
  /**
   * The tenant that an admin's token acts in. Default: CASULO_TENANT. With neither, or with `null`, it is the token's
   * own, which for an admin is "default".
   */
  tenant?: string | null;
  /** Where connection.json is. Default: CASULO_DATA_DIR, else the folder that `casulo up` uses. */
  dataDir?: string;
  /** `true` trusts the system's authorities; `{ ca }` trusts that PEM text instead. */
  tls?: boolean | { ca: string | Buffer };
  /** How long a safe call is retried while the coordinator or a node is away. Default: a minute. */
  retryForMs?: number;
}

const OPTIONS: Record<keyof CasuloOptions, Kind> = {
  address: (value, field) => (Array.isArray(value) ? is.listOf(is.text) : is.text)(value, field),
  token: is.text,
  tenant: isTenantId,
  dataDir: is.text,
  tls(value, field) {
    if (typeof value !== 'object') return is.boolean(value, field);
    is.fields({ ca: is.stringOrBytes })(value, field);
    check('tls.ca', (value as { ca?: unknown }).ca, is.stringOrBytes);
  },
  retryForMs: is.milliseconds,
};

export function findTarget(options: CasuloOptions): Target {
  checkOptions('new Casulo', withoutOthers(options, OPTIONS), OPTIONS);
  const { env } = process;
  const dataDir = options.dataDir ?? (env.CASULO_DATA_DIR || defaultDataDir());
  const address = options.address?.toString() ?? (env.CASULO_ADDRESS || undefined);
  const addresses = address?.split(',').map((each) => each.trim());
  if (addresses?.includes(''))
    throw new SetupError(
      `An address is missing in ${quoted(address ?? '')}. Give host:port, or several between commas.`,
    );
  const token = options.token ?? (env.CASULO_TOKEN || undefined);
  const found = address && token ? undefined : readConnection(dataDir);
  // The local token is never sent to another address.
  const local = !address || address === found?.address ? found : undefined;
  const target = { addresses: addresses ?? [local?.address ?? DEFAULT_ADDRESS], token: token ?? local?.token };
  if (target.token === undefined) {
    throw new SetupError(
      address
        ? `There is no token for ${address}. Set CASULO_TOKEN to one from "casulo token create", or to the text of api-token in that coordinator's data folder.`
        : `Casulo is not running here: there is no ${connectionPath(dataDir)}. Start it with "casulo up", ` +
            'or set CASULO_DATA_DIR, or CASULO_ADDRESS and CASULO_TOKEN.',
    );
  }
  const tls = options.tls ?? (local?.tls?.caFile ? { ca: readFileSync(local.tls.caFile) } : Boolean(local?.tls));
  const ca = typeof tls === 'object' ? Buffer.from(tls.ca) : undefined;
  const tenant = options.tenant === undefined ? env.CASULO_TENANT || undefined : options.tenant;
  checkOptional('CASULO_TENANT', tenant, isTenantId);
  const headers = tenant ? { [TENANT_HEADER]: tenant } : undefined;
  return { ...target, headers, tls: tls ? { ca, serverName: local?.tls?.serverName } : undefined };
}
