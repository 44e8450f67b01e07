import { readFileSync } from 'node:fs';
import { fromBinary, toBinary } from '@bufbuild/protobuf';
import { FileDescriptorProtoSchema, FileDescriptorSetSchema } from '@bufbuild/protobuf/wkt';
import type * as grpc from '@grpc/grpc-js';
import { ReflectionService } from '@grpc/reflection';
import { HealthImplementation } from 'grpc-health-check';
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
export function serveReflection(server: grpc.Server, guard: Guard<unknown>): void {
  // The descriptors that proto-loader makes lack imports and misname map entries, which Go's tools refuse.
  const { file } = fromBinary(FileDescriptorSetSchema, readFileSync(packagePath('dist/api.binpb')));
  const fileDescriptorProtos = file.map((each) => toBinary(FileDescriptorProtoSchema, each));
  const api = { casulo: { fileDescriptorProtos } } as unknown as ConstructorParameters<typeof ReflectionService>[0];
  new ReflectionService(api).addToServer({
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
