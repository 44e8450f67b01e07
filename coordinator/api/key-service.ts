import { Mutex } from 'async-mutex';
import type { KeyServiceDefinition } from '../../shared/api.js';
import type { Context } from '../context.js';
import { envelope } from '../events/envelope.js';
import type { Served } from './gate.js';

export function keyService({ store, clock, log, tally }: Context): Served<KeyServiceDefinition> {
  const rotating = new Mutex();
  return {
    getKey: () => ({ key: store.vault.view }),

    rotateKey: (_, __, { actor }) =>
      rotating.runExclusive(async () => {
        await store.rotateKey((id) => {
          const data = { key: { id, file: '', otherIds: [] }, actor, sequence: 1 };
          return envelope(store.installationId, 'key.rotated', { id }, clock.now(), data);
        });
        tally?.('key.rotated', {});
        log.info({ keyId: store.vault.view.id }, 'the secrets have a new key');
        return { key: store.vault.view };
      }),
  };
}
