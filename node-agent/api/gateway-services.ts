// The calls that a gateway may make, each cut down to what its pass allows.
import { FileServiceDefinition, ReadFileRequest, StatFileRequest, WriteFileRequest } from '../../shared/api.js';
import { CasuloError } from '../../shared/errors.js';
import { InsideServiceDefinition } from '../../shared/node-protocol.js';
import type { Service } from '../../shared/rpc/definition.js';
import type { Handlers, ServeOptions } from '../../shared/rpc/serve.js';
import { firstAndRest, prepend } from '../../shared/rpc/streams.js';
import type { Scope } from './passes.js';
import type { Services } from './services.js';

export type OfferToGateways = <S extends Service>(s: S, handlers: Handlers<S, Scope>, o: ServeOptions<Scope>) => void;

function only<S extends Service, Name extends keyof S['methods']>(
  service: S,
  ...names: Name[]
): Omit<S, 'methods'> & { methods: Pick<S['methods'], Name> } {
  const methods = Object.fromEntries(names.map((name) => [name, service.methods[name as string]]));
  return { ...service, methods: methods as Pick<S['methods'], Name> };
}

function requireScope<T extends { computerId: string }>(
  request: T | undefined,
  scope: Scope,
  allowed: (request: T) => boolean,
): asserts request is T {
  if (request?.computerId !== scope.computerId || !allowed(request))
    throw new CasuloError('PERMISSION_DENIED', 'The pass is not for that.');
}

export function offerToGateways(
  offer: OfferToGateways,
  { inside, files }: Services,
  options: ServeOptions<Scope>,
): void {
  offer(
    only(InsideServiceDefinition, 'tunnel', 'act'),
    {
      async *tunnel(messages, signal, scope) {
        const [first, rest] = await firstAndRest(messages);
        requireScope(first, scope, ({ port }) => port === scope.port);
        yield* inside.tunnel(prepend(first, rest), signal, '');
      },
      act(request, signal, scope) {
        requireScope(request, scope, () => scope.acts);
        return inside.act(request, signal, '');
      },
    },
    options,
  );
  // These leave out a request's other fields, such as the user.
  offer(
    only(FileServiceDefinition, 'statFile', 'readFile', 'writeFile'),
    {
      statFile({ computerId, path, followLinks }, signal, scope) {
        requireScope({ computerId }, scope, () => path === scope.readPath);
        return files.statFile(StatFileRequest.fromPartial({ computerId, path, followLinks }), signal, '');
      },
      readFile({ computerId, path, offset, length, describe }, signal, scope) {
        requireScope({ computerId }, scope, () => path === scope.readPath);
        return files.readFile(ReadFileRequest.fromPartial({ computerId, path, offset, length, describe }), signal, '');
      },
      async writeFile(messages, signal, scope) {
        const [first, rest] = await firstAndRest(messages);
        requireScope(first, scope, ({ path }) => path === scope.writePath);
        const { computerId, path, data, more } = first;
        const allowed = WriteFileRequest.fromPartial({ computerId, path, data, more });
        return files.writeFile(prepend(allowed, rest), signal, '');
      },
    },
    options,
  );
}
