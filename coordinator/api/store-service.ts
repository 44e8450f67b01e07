import { ObjectStore, type StoreServiceDefinition } from '../../shared/api.js';
import type { Core } from '../core.js';
import { checkStore } from '../saves/check.js';
import { NOWHERE } from '../store/rows.js';
import type { Served } from './gate.js';

const STORE_LEFT_OUT =
  'Some computers are archived in an object store, and cannot come back until the coordinator is given it with --object-store.';

export function storeService({ context, nodes, registry, safekeeping }: Core): Served<StoreServiceDefinition> {
  return {
    async getStore({ check }, signal) {
      if (!safekeeping) {
        const inMemory = [...registry.on(nodes.get(NOWHERE))].filter(
          ({ row, discarded }) => !row.purpose && !discarded,
        );
        const archivedComputers = registry.dormant.total + inMemory.length;
        const problem = archivedComputers > 0 ? STORE_LEFT_OUT : '';
        return { store: ObjectStore.fromPartial({ archivedComputers, problem }) };
      }
      const checks = check ? await checkStore(context, safekeeping.objects, nodes, signal) : [];
      return { store: safekeeping.view(), checks };
    },
  };
}
