// Simulated time, and the processes that live in it.

const EPOCH = Date.UTC(2030, 0, 1);

/** Called from a promise, this resolves once every other promise has run as far as it can. */
const quiet = () => new Promise((resolve) => process.nextTick(resolve));

export class Scheduler {
  now = 0;
  /** Latest first. Steps for the same time run in the order in which they were asked for. */
  private readonly steps = [];

  after(ms, run) {
    const step = { at: this.now + Math.max(0, ms), run };
    let index = this.steps.length;
    while (index > 0 && this.steps[index - 1].at <= step.at) index--;
    this.steps.splice(index, 0, step);
    return () => void (step.run = undefined);
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  async runUntil(done) {
    for (await quiet(); !done(); await quiet()) {
      let step;
      do step = this.steps.pop();
      while (!step.run);
      this.now = step.at;
      step.run();
    }
  }
}

/** What its processes share: a name on the network, and two clocks. */
export class Machine {
  skewMs = 0;
  bootedAt = -1_000_000;

  constructor(readonly name) {}
}

/** Code runs only when a timer or a message wakes it, so to withhold those is to freeze or kill it. */
export class Process {
  alive = true;
  readonly onDeath = new Set();
  private frozen;
  private asleepMs;

  constructor(
    private readonly scheduler,
    readonly machine,
  ) {
    this.asleepMs = scheduler.now;
  }

  readonly clock = {
    now: () => EPOCH + this.scheduler.now + this.machine.skewMs,
    monotonic: () => this.scheduler.now - this.machine.bootedAt,
    sleep: (ms, signal?) =>
      new Promise((resolve) => {
        if (signal?.aborted) return resolve();
        const wake = () => (cancel(), signal?.removeEventListener('abort', wake), resolve());
        const cancel = this.after(ms, wake);
        signal?.addEventListener('abort', wake);
      }),
    every: (ms, tick) => {
      let stopped = false;
      const again = () => stopped || (this.after(ms, again), tick());
      this.after(ms, again);
      return () => void (stopped = true);
    },
  };

  get awake() {
    return this.alive && !this.frozen;
  }

  get frozenForMs() {
    return this.frozen ? this.scheduler.now - this.frozen.since : 0;
  }

  /** How long it has been able to listen. */
  get awakeMs() {
    return (this.frozen?.since ?? this.scheduler.now) - this.asleepMs;
  }

  after(ms, run) {
    const step = () => {
      if (this.frozen) this.frozen.missed.push(step);
      else if (this.alive) run();
    };
    return this.scheduler.after(ms, step);
  }

  /** A server within it, which can be shut down alone. */
  part() {
    const part = new Process(this.scheduler, this.machine);
    part.after = (ms, run) => this.after(ms, run);
    this.onDeath.add(() => part.kill());
    return part;
  }

  freeze() {
    this.frozen ??= { since: this.scheduler.now, missed: [] };
  }

  thaw() {
    if (!this.frozen) return;
    this.asleepMs += this.scheduler.now - this.frozen.since;
    for (const step of this.frozen.missed) this.scheduler.after(0, step);
    this.frozen = undefined;
  }

  kill() {
    this.alive = false;
    for (const step of [...this.onDeath]) step();
    this.onDeath.clear();
  }
}
