import { readdirSync } from 'node:fs';
import type * as grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { ReflectionService } from '@grpc/reflection';
import { HealthImplementation, protoPath as healthProto } from 'grpc-health-check';
import type { CasuloError } from '../../shared/errors.js';
import { packagePath } from '../../shared/package-root.js';
import type { Guard } from '../../shared/rpc/serve.js';
import { toStatus } from '../../shared/rpc/status.js';

/** The standard health check, which alone needs no token. */
export function serveHealth(server: grpc.Server, serviceNames: string[]): void {
  new HealthImplementation(Object.fromEntries(['', ...serviceNames].map((name) => [name, 'SERVING']))).addToServer(
    server,
  );
}

/** Reflection of the public API, so that tools such as grpcurl need no .proto files. */
export function serveReflection(server: grpc.Server, guard: Guard): void {
  const files = readdirSync(packagePath('proto/casulo/v1')).map((name) => `casulo/v1/${name}`);
  const definitions = loadSync([...files, healthProto], { includeDirs: [packagePath('proto')], keepCase: true });
  new ReflectionService(definitions).addToServer({
    addService(service, implementation) {
      const guarded = Object.entries(implementation).map(([name, handle]) => [
        name,
        (call: grpc.ServerDuplexStream<unknown, unknown>): void => {
          try {
            guard(call, name);
          } catch (error) {
            return void call.emit('error', toStatus(error as CasuloError));
          }
          (handle as grpc.handleBidiStreamingCall<unknown, unknown>)(call);
        },
      ]);
      server.addService(service, Object.fromEntries(guarded) as grpc.UntypedServiceImplementation);
    },
  });
}
