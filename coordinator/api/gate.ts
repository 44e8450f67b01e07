// The one place where a call gets its tenant, and is kept inside it. Every service is served through here.
//
// A computer's id is Casulo's own, so it is checked here, in every request that has one. Any other id is the caller's
// own choice, and nothing can be looked up by one without a tenant, which a handler has only from its `Caller`.
import type { DescMessage } from '@bufbuild/protobuf';
import { type Actor, TokenRole } from '../../shared/api.js';
import { contract } from '../../shared/descriptors.js';
import { CasuloError, quoted } from '../../shared/errors.js';
import type { Method, Service } from '../../shared/rpc/definition.js';
import type { AnyHandler, Guard, Handlers, Pass } from '../../shared/rpc/serve.js';
import { DEFAULT_TENANT, TENANT_HEADER } from '../../shared/tenants.js';
import { checkText } from '../checks.js';
import { noSuchComputer } from '../computers/registry.js';
import type { Core } from '../core.js';
import { actorOf, type Known } from '../credentials/tokens.js';
import type { ComputerRow, TokenRow } from '../store/rows.js';

export interface Caller {
  token: TokenRow;
  actor: Actor;
  admin: boolean;
  /** The one that it acts in. */
  tenant: string;
}

export type Served<S extends Service> = Handlers<S, Caller>;

/** Throws to refuse the call. */
type Check = (request: { computerId?: string }, caller: Caller, method: Method) => Promise<void> | undefined;

/** These work on what outlasts a tenant, or make one, so the tenant that an admin names need not exist. */
const OF_NO_TENANT = new Set(['GetErasure', 'WatchErasure', 'ListErasures']);

export class Gate {
  constructor(private readonly core: Core) {}

  /** Throws unless the token may act in the role, and in the tenant that is named, if one is. */
  admit(authorization: unknown, named: unknown, role: TokenRole, method = ''): Pass<Caller> {
    return this.pass(this.core.tokens.check(authorization, role), named, role, method);
  }

  /** Like `admit`, for a caller that has proved in some other way that it stands for this token. */
  admitById(tokenId: string, tenant: string): Pass<Caller> {
    return this.pass(this.core.tokens.checkById(tokenId, TokenRole.CALLER), tenant, TokenRole.CALLER);
  }

  private pass({ row: token, revoked }: Known, named: unknown, role: TokenRole, method = ''): Pass<Caller> {
    const admin = token.role === TokenRole.ADMIN;
    const asked = typeof named === 'string' && named !== '' ? named : undefined;
    const tenant = (admin ? asked : token.tenant) ?? DEFAULT_TENANT;
    if (asked && asked !== tenant)
      throw new CasuloError(
        'PERMISSION_DENIED',
        `The token belongs to the tenant ${quoted(tenant)}. Only an admin's can act in another.`,
      );
    if (role === TokenRole.CALLER && !(admin && OF_NO_TENANT.has(method)))
      this.core.tenants.get(tenant).requireNotErasing();
    return { caller: { token, actor: actorOf(token), admin, tenant }, withdrawn: revoked.signal };
  }

  guard(role: TokenRole): Guard<Caller> {
    return ({ metadata }, method) =>
      this.admit(metadata.get('authorization')[0], metadata.get(TENANT_HEADER)[0], role, method);
  }

  /** To a caller, another tenant's computer is one that does not exist. */
  confine<S extends Service>(service: S, handlers: Served<S>): Served<S> {
    const { registry, context } = this.core;
    for (const { input } of contract.getService(service.fullName)?.methods ?? []) requireOneComputerId(input);
    return checked(service, handlers, ({ computerId: id }, caller) => {
      if (!id) return undefined;
      const live = registry.find(checkText('computer_id', id))?.row;
      if (live?.tenant === caller.tenant) return undefined;
      return Promise.resolve(live ?? context.store.computer(id)).then((row) => requireOwn(id, row, caller));
    });
  }
}

export function requireAdmin({ admin }: Caller, what: string): void {
  if (!admin) throw new CasuloError('PERMISSION_DENIED', `${what} needs an admin's token.`);
}

function requireOwn(id: string, row: ComputerRow | undefined, { tenant, admin }: Caller): void {
  if (row?.tenant === tenant) return;
  if (!admin || !row?.eventSequence) throw noSuchComputer(id);
  throw new CasuloError(
    'COMPUTER_NOT_FOUND',
    `The computer ${id} belongs to the tenant ${quoted(row.tenant)}. Act in that tenant, as with --tenant ${row.tenant}.`,
  );
}

/** A coordinator does not start with an RPC that names a computer where `confine` does not look. */
function requireOneComputerId(message: DescMessage, within: DescMessage[] = []): void {
  for (const field of message.fields) {
    const seen = within.length === 0 && field.name === 'computer_id' && field.fieldKind === 'scalar';
    if (field.name.includes('computer_id') && !seen) throw new Error(`the gate does not check ${field.toString()}`);
    if (field.message && !within.includes(field.message)) requireOneComputerId(field.message, [...within, message]);
  }
}

/** Has each request checked before its handler sees it. In a stream of them, each that names a computer anew. */
export function checked<S extends Service>(service: S, handlers: Served<S>, check: Check): Served<S> {
  const wrapped = Object.entries(service.methods).map(([name, method]): [string, AnyHandler<Caller>] => {
    const handler = handlers[name] as AnyHandler<Caller>;
    async function* each(requests: AsyncIterable<Parameters<Check>[0]>, caller: Caller): AsyncGenerator {
      let last: string | undefined;
      for await (const request of requests) {
        if (request.computerId && request.computerId !== last) await check(request, caller, method);
        last = request.computerId || last;
        yield request;
      }
    }
    async function* after(checking: Promise<void>, answer: () => unknown): AsyncGenerator {
      await checking;
      yield* answer() as AsyncIterable<unknown>;
    }
    return [
      name,
      (request, signal, caller) => {
        if (method.requestStream) return handler(each(request as AsyncIterable<object>, caller), signal, caller);
        const [checking, answer] = [
          check(request as object, caller, method),
          (): unknown => handler(request, signal, caller),
        ];
        if (!checking) return answer();
        return method.responseStream ? after(checking, answer) : checking.then(answer);
      },
    ];
  });
  return Object.fromEntries(wrapped) as Served<S>;
}
