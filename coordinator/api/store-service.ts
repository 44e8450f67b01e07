import { ObjectStore, type StoreServiceDefinition } from '../../shared/api.js';
import type { Handlers } from '../../shared/rpc/serve.js';
import type { Core } from '../core.js';
import { checkStore } from '../saves/check.js';

export function storeService({ context, nodes, safekeeping }: Core): Handlers<StoreServiceDefinition> {
  return {
    async getStore({ check }, signal) {
      if (!safekeeping) return { store: ObjectStore.fromPartial({}) };
      const checks = check ? await checkStore(context, safekeeping.objects, nodes, signal) : [];
      return { store: safekeeping.view(), checks };
    },
  };
}
