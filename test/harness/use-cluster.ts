import { afterAll, beforeAll, expect } from 'vitest';
import { Cluster } from './cluster.js';

/** One cluster for the tests of this file or block. */
export function useCluster(settings, onStart, Kind = Cluster) {
  let cluster;
  beforeAll(async () => {
    await onStart((cluster = await Kind.start(settings)));
  }, 600_000);
  afterAll(async () => {
    await cluster?.stop();
    expect(cluster?.faults).toEqual([]);
  });
}

export const ms = (from, to) => to.getTime() - from.getTime();
export { GIB, MIB } from '../../shared/units.js';
