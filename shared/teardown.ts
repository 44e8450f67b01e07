type Step = () => unknown;

/** What must be undone, last made first. Every step runs, whichever fail. */
export class Teardown {
  private readonly steps: Step[] = [];

  /** Runs a set-up, and undoes what it had done if it fails. */
  static async guard<T>(setUp: (teardown: Teardown) => Promise<T>): Promise<T> {
    const teardown = new Teardown();
    try {
      return await setUp(teardown);
    } catch (error) {
      await teardown.run().catch(() => undefined);
      throw error;
    }
  }

  add(step: Step): void {
    this.steps.push(step);
  }

  async run(): Promise<void> {
    const errors: unknown[] = [];
    for (const step of this.steps.splice(0).reverse()) {
      try {
        await step();
      } catch (error) {
        errors.push(error);
      }
    }
    if (errors.length > 0) throw errors[0];
  }
}
