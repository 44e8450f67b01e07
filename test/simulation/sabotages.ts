// Faults put into the product on purpose, to show that the invariants can fail.
import { vi } from 'vitest';
import { Mover } from '../../coordinator/computers/mover.js';
import { Worker } from '../../coordinator/computers/worker.js';
import { Workers } from '../../coordinator/computers/workers.js';
import * as plan from '../../coordinator/renewal/plan.js';
import { Steps } from '../../node-agent/computers/steps.js';
import { Commands } from '../../node-agent/boot/commands.js';
import { Keeper } from '../../node-agent/history/keeper.js';
import { Uplink } from '../../node-agent/uplink.js';

/** Each has a name, the violation that it must lead to, and the function that puts it in. */
export const SABOTAGES = [
  ['touched computers renewed before busy ones', /^awake/, () => renewBy((a, b) => a.busy - b.busy)],
  ['the nearest deadline renewed last', /^awake/, () => renewBy((a, b) => b.deadline - a.deadline)],
  ['a new stream that reconciles nothing', /^settles: \w+ is COMPUTER_STATE/, dropReconciliation],
  ['a made-up turn that renews its computer', /keeps itself awake/, renewAtEveryRelease],
  ['a record that is not flushed', /^files/, flushNoBoot],
  ['a lock held across a move', /^no long lock/, copyUnderLock],
  [
    'writes that do not wait for a checkpoint',
    /^checkpoints/,
    () => vi.spyOn(Keeper.prototype, 'writable').mockResolvedValue(),
  ],
  [
    'named checkpoints that go with their computer',
    /^named/,
    () => vi.spyOn(Workers.prototype, 'rehouse').mockResolvedValue(),
  ],
];

/** Renews those that are due in another order. */
function renewBy(order) {
  const { planRenewals } = plan;
  vi.spyOn(plan, 'planRenewals').mockImplementation((candidates, capacity, ...rest) => {
    const candidate = ({ computerId }) => candidates.find((each) => each.computerId === computerId);
    const due = planRenewals(candidates, Infinity, ...rest);
    return due.sort((a, b) => order(candidate(a), candidate(b))).slice(0, capacity);
  });
}

/** Either half makes up for the other: the node reports everything, and the coordinator asks about what it left out. */
function dropReconciliation() {
  const { speak } = Uplink.prototype;
  vi.spyOn(Uplink.prototype, 'speak').mockImplementation(async function* (session) {
    for await (const message of speak.call(this, session)) if (message.hello || message.capacity) yield message;
  });
  vi.spyOn(Worker.prototype, 'refresh').mockResolvedValue();
}

function renewAtEveryRelease() {
  const { releaseTurn } = Commands.prototype;
  vi.spyOn(Commands.prototype, 'releaseTurn').mockImplementation(function (request) {
    this.boots.renew({ by: 'end of turn' });
    return releaseTurn.call(this, request);
  });
}

/** Leaves out the flush after a boot, and no other. */
function flushNoBoot() {
  const { markBooted } = Steps.prototype;
  vi.spyOn(Steps.prototype, 'markBooted').mockImplementation(function () {
    const skipped = vi.spyOn(this.host.store, 'flush').mockReturnValue();
    markBooted.call(this);
    skipped.mockRestore();
  });
}

function copyUnderLock() {
  const { copy } = Mover.prototype;
  vi.spyOn(Mover.prototype, 'copy').mockImplementation(function (from, to, first, signal) {
    const computer = this.fleet.registry.find(first.computerId);
    const work = () => copy.call(this, from, to, first, signal);
    return computer ? this.run(computer, work) : work();
  });
}
