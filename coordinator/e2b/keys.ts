// Who may call. E2B's API takes a token of Casulo's as its key. A sandbox takes an access token, which stands for the key
// that made or resumed it, and works for as long as that key does.
import { createHash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { setImmediate } from 'node:timers/promises';
import { Mutex } from 'async-mutex';
import { LRUCache } from 'lru-cache';
import { TokenRole } from '../../shared/api.js';
import { LIMITS } from '../../shared/limits.js';
import type { Pass } from '../../shared/rpc/serve.js';
import { TENANT_HEADER } from '../../shared/tenants.js';
import type { Caller, Gate } from '../api/gate.js';
import type { Computer } from '../computers/computer.js';
import type { Core } from '../core.js';
import { Refusal } from './errors.js';

/** A search for a signature lets other work run after this many sandboxes. */
const SEARCH_SLICE = 200;
const REMEMBERED_SIGNATURES = 10_000;

export const TRAFFIC_HEADER = 'e2b-traffic-access-token';

/** What a signed URL allows. */
export interface Signed {
  operation: 'read' | 'write';
  query: URLSearchParams;
}

export class Keys {
  private readonly searches = new Mutex();
  private searching = 0;
  private readonly signers = new LRUCache<string, string>({ max: REMEMBERED_SIGNATURES });

  constructor(
    private readonly core: Core,
    private readonly gate: Gate,
  ) {}

  admitKey(headers: IncomingHttpHeaders): Pass<Caller> {
    const key = headers['x-api-key'] ?? headers.authorization?.replace(/^bearer +/i, '');
    if (!key) throw new Refusal(401, 'The request has no X-API-Key. "casulo e2b env" prints one.');
    return this.gate.admit(`Bearer ${String(key).replace(/^e2b_/, '')}`, headers[TENANT_HEADER], TokenRole.CALLER);
  }

  accessToken(computerId: string, keyId: string): string {
    return `${keyId}.${this.core.sandboxes.secret('access', computerId, keyId).toString('hex')}`;
  }

  trafficToken(computerId: string): string {
    return this.core.sandboxes.secret('traffic', computerId).toString('hex');
  }

  admitAccess({ row }: Computer, given: unknown): Pass<Caller> {
    const [keyId = ''] = String(given).split('.');
    if (same(given, this.accessToken(row.id, keyId))) return this.gate.admitById(keyId, row.tenant);
    throw new Refusal(
      401,
      "The request lacks this sandbox's X-Access-Token, which creating it or connecting to it gives.",
    );
  }

  admitTraffic({ row }: Computer, headers: IncomingHttpHeaders): void {
    if (!row.sandbox?.privatePorts || same(headers[TRAFFIC_HEADER], this.trafficToken(row.id))) return;
    throw new Refusal(403, "This sandbox's ports are private, and the request lacks its E2B-Traffic-Access-Token.");
  }

  /** For what a visitor causes, such as a resume: the latest of the sandbox's keys that still works. */
  admitOwner({ row }: Computer): Pass<Caller> {
    const keyId = row.sandbox?.keyIds.find((id) => this.core.tokens.works(id));
    if (keyId) return this.admitVisitor(keyId, row.tenant);
    throw new Refusal(502, 'The keys that made or resumed the sandbox no longer work.');
  }

  /** With E2B_SANDBOX_URL, a signed URL does not name its sandbox, so that is searched for. */
  async admitSigned(named: Computer | undefined, signed: Signed): Promise<[Computer, Pass<Caller>]> {
    const computer = named ?? (await this.search(signed));
    const keyId = computer && this.signerIn(computer, signed);
    if (!keyId) throw new Refusal(401, 'The signature is not valid, or its sandbox is gone.');
    const expiry = signed.query.get('signature_expiration');
    // E2B's own words, which programs compare.
    if (expiry !== null && !(Number(expiry) * 1000 >= this.core.context.clock.now()))
      throw new Refusal(401, 'signature is already expired');
    return [computer, this.admitVisitor(keyId, computer.row.tenant)];
  }

  /** Limits are kept by a token's id. A key's visitors share their own, so that they cannot use up the key's. */
  private admitVisitor(keyId: string, tenant: string): Pass<Caller> {
    const { caller, withdrawn } = this.gate.admitById(keyId, tenant);
    return { caller: { ...caller, token: { ...caller.token, id: `visitors of ${keyId}` } }, withdrawn };
  }

  private signerIn({ row }: Computer, { operation, query }: Signed): string | undefined {
    const expiry = query.get('signature_expiration') ?? [];
    return row.sandbox?.keyIds.find((keyId) => {
      const parts = [
        query.get('path') ?? '',
        operation,
        query.get('username') ?? '',
        this.accessToken(row.id, keyId),
        expiry,
      ];
      const digest = createHash('sha256').update(parts.flat().join(':')).digest('base64');
      return same(query.get('signature'), `v1_${digest.replace(/=+$/, '')}`);
    });
  }

  /** Anyone can ask for one, so they run one at a time, and leave the event loop to others. */
  private async search(signed: Signed): Promise<Computer | undefined> {
    const { registry, sandboxes } = this.core;
    const signature = signed.query.get('signature') ?? '';
    const known = this.signers.get(signature);
    if (known) return sandboxes.find(known);
    if (!/^v1_[\w+/]{43}$/.test(signature)) return undefined;
    if (this.searching >= LIMITS.e2b.signatureSearches)
      throw new Refusal(429, 'Too many signed URLs are being checked. Try again in a moment.');
    this.searching++;
    try {
      return await this.searches.runExclusive(async () => {
        let tried = 0;
        for (const computer of registry.all()) {
          const { sandbox, conversationId } = computer.row;
          if (!sandbox || computer.discarded) continue;
          if (this.signerIn(computer, signed)) return (this.signers.set(signature, conversationId), computer);
          if (++tried % SEARCH_SLICE === 0) await setImmediate();
        }
        return undefined;
      });
    } finally {
      this.searching--;
    }
  }
}

function same(given: unknown, secret: string): boolean {
  const [a, b] = [Buffer.from(String(given)), Buffer.from(secret)];
  return a.length === b.length && timingSafeEqual(a, b);
}
