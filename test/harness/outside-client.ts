import * as grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { protoPath as healthProto } from 'grpc-health-check';

const REFLECTION = '../node_modules/@grpc/reflection/build/proto/grpc/reflection/v1/reflection.proto';

/** A client made from the .proto files alone, as a user of another language would have. */
export function outsideClient({ address, token }) {
  const files = ['agent', 'turn', 'computer', 'process', 'file', 'screen'].map((name) => `casulo/v1/${name}.proto`);
  const loaded = loadSync([...files, healthProto, REFLECTION], {
    includeDirs: ['proto'],
    enums: String,
    longs: Number,
  });
  const { casulo, grpc: standard } = grpc.loadPackageDefinition(loaded);
  const types = Object.entries({ ...casulo.v1, ...standard.health.v1, ...standard.reflection.v1 }).filter(
    ([, type]) => type.service,
  );
  const services = Object.fromEntries(
    types.map(([name, Service]) => [name, new Service(address, grpc.credentials.createInsecure())]),
  );
  const metadata = new grpc.Metadata();
  metadata.set('authorization', `Bearer ${token}`);
  const ask = (service, method, request, headers = metadata) =>
    new Promise((resolve, reject) =>
      services[service][method](request, headers, (error, answer) => (error ? reject(error) : resolve(answer))),
    );
  return { services, metadata, ask, close: () => Object.values(services).forEach((service) => service.close()) };
}
