// The kinds of fleet and work that a seed may have. `store`: it has an object store, as a third of those that do not say have.
// `sandboxed`: half its callers use sandboxes, as in a quarter of those that do not say.
// `firstFaults`: one of these soon hits the host that has the most disks. `tenants`: the conversations are dealt out among these.
import { HOST_LOSSES } from './store-faults.js';
import { SIZE_NAMES } from './workload.js';

export const HABITS = {
  turn: 10,
  write: 2,
  touch: 1,
  leave: 3,
  hibernate: 3,
  resize: 2,
  discard: 1,
  undo: 1,
  checkpoint: 1,
};
const RESTLESS = { turn: 6, write: 1, hibernate: 4, resize: 4, discard: 1, undo: 2, checkpoint: 1 };
const REVISING = {
  checkpoints: 3,
  habits: {
    ...{ turn: 12, write: 3, hibernate: 1, discard: 1, undo: 4, takeBack: 2, restore: 3, fork: 2 },
    ...{ checkpoint: 3, deleteCheckpoint: 1, dropHistory: 1, review: 3 },
  },
  briefOdds: 0.8,
  drains: true,
  likelyFaults: ['crash within a step of history', 'full pool'],
};
const BUILDING = {
  habits: { turn: 6, discard: 3, checkpoint: 2, undo: 1 },
  briefOdds: 0.8,
  drains: true,
  built: true,
  likelyFaults: ['crash within a step of history', 'partition', 'remove'],
};
/** In every seed that has an object store, beside its other habits. */
export const SAVING_HABITS = { save: 2, archive: 1, retrieve: 1 };
const LOSING = {
  store: true,
  firstFaults: HOST_LOSSES,
  habits: { turn: 14, write: 4, hibernate: 1, discard: 1, undo: 1, restore: 1, fork: 1, checkpoint: 2, review: 1 },
  briefOdds: 0.7,
  likelyFaults: ['host destroyed', 'long partition', 'most of the fleet silent'],
};
const SHARING = {
  store: true,
  checkpoints: 3,
  habits: {
    turn: 8,
    write: 2,
    discard: 4,
    fork: 5,
    restore: 1,
    checkpoint: 4,
    deleteCheckpoint: 3,
    archive: 3,
    save: 3,
  },
  briefOdds: 0.9,
  likelyFaults: ['crash within a step of saving', 'slow store', 'unreliable store', 'damaged object'],
};
const UPGRADING = { store: false, checkpoints: 0, firstFaults: ['upgrade from files in containers'] };
const GROWING = { size: SIZE_NAMES[0], maxSize: SIZE_NAMES[2], mibPerSecond: [100, 300, 700] };
const TENANCY = { tenants: ['acme', 'bolt'], renewalCapacity: 2, checkpoints: 3 };
const COMPETING = {
  turn: 12,
  write: 2,
  touch: 2,
  hibernate: 3,
  resize: 5,
  fork: 4,
  checkpoint: 3,
  discard: 1,
  mistake: 2,
  list: 2,
};
const FORGETTING = {
  turn: 12,
  write: 2,
  hibernate: 1,
  discard: 1,
  fork: 5,
  restore: 1,
  checkpoint: 3,
  mistake: 1,
  list: 1,
};
const ERASING = { ...TENANCY, erases: true, habits: FORGETTING, briefOdds: 0.7 };
export const PEAK_HOUR = { hosts: 1, memoryGib: 16, conversations: 8, faultGapMs: 9000, habits: { turn: 4, touch: 6 } };
export const SHAPES = [
  // Peak hour: more computers want renewal than one node can give it to.
  PEAK_HOUR,
  // Memory is short, so computers are evicted and moved.
  { hosts: 3, memoryGib: 2, conversations: 6, faultGapMs: 2000 },
  { hosts: 2, memoryGib: 3, conversations: 5, faultGapMs: 1200 },
  // The network is never good, and callers change their minds quickly, so that late calls meet newer ones.
  { hosts: 2, memoryGib: 2, conversations: 4, faultGapMs: 4000, mishapOdds: 0.15, habits: RESTLESS },
  // Computers outgrow their sizes side by side, on a node that has room for only some of that.
  { hosts: 1, memoryGib: 3, conversations: 3, faultGapMs: 6000, habits: { turn: 2, touch: 5, resize: 1 }, ...GROWING },
  {
    hosts: 1,
    memoryGib: 2,
    conversations: 3,
    faultGapMs: 9000,
    habits: { turn: 1, touch: 6, resize: 3 },
    ...GROWING,
    store: false,
  },
  // The node agents have just been upgraded from a version that kept files in containers.
  { hosts: 2, memoryGib: 4, conversations: 4, faultGapMs: 3000, ...UPGRADING },
  // All share one computer, which is seldom free, and an operator keeps draining its node.
  { hosts: 2, memoryGib: 4, conversations: 3, faultGapMs: 4000, habits: { turn: 1 }, drainsShared: true },
  // People go back and forth in their conversations, while an operator drains one node after another.
  { hosts: 2, memoryGib: 3, conversations: 3, faultGapMs: 1500, ...REVISING, sandboxed: false },
  { hosts: 2, memoryGib: 3, conversations: 3, faultGapMs: 4000, mishapOdds: 0.1, ...REVISING },
  // The same operator, and new computers keep starting from an environment that keeps changing.
  { hosts: 3, memoryGib: 4, conversations: 3, faultGapMs: 2000, ...BUILDING },
  // Hosts are lost for good or for long, and conversations go on from what is saved.
  { hosts: 3, memoryGib: 4, conversations: 4, faultGapMs: 4000, ...LOSING },
  { hosts: 2, memoryGib: 4, conversations: 3, faultGapMs: 6000, ...LOSING },
  { hosts: 2, memoryGib: 4, conversations: 3, faultGapMs: 4000, ...BUILDING, store: true, firstFaults: HOST_LOSSES },
  // Forks and named checkpoints share objects with computers that are discarded under them.
  { hosts: 2, memoryGib: 4, conversations: 3, faultGapMs: 2500, ...SHARING },
  // Tenants with the same ids race for the last of their quotas, which keep changing.
  { hosts: 2, memoryGib: 8, conversations: 7, faultGapMs: 4000, ...TENANCY, habits: COMPETING, briefOdds: 0.4 },
  {
    hosts: 2,
    memoryGib: 4,
    conversations: 5,
    faultGapMs: 4000,
    ...TENANCY,
    habits: COMPETING,
    ...GROWING,
    tenants: ['acme', 'default'],
  },
  // Their conversations and agents are erased, and so are they, while nodes are drained or lost.
  {
    hosts: 2,
    memoryGib: 4,
    conversations: 4,
    faultGapMs: 2000,
    ...ERASING,
    drains: true,
    tenants: ['acme', 'default'],
  },
  { hosts: 3, memoryGib: 4, conversations: 4, faultGapMs: 3000, ...ERASING, store: true, firstFaults: HOST_LOSSES },
  { hosts: 2, memoryGib: 4, conversations: 2, faultGapMs: 3000, ...ERASING, ...BUILDING, tenants: ['default'] },
];

export const PLAIN_SHAPES = SHAPES.filter(({ store }) => !store).map((shape) => ({ ...shape, store: false }));
export const STORE_SHAPES = SHAPES.filter(({ store }) => store);
