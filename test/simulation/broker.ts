import { DEFAULT_TENANT } from '../../shared/tenants.js';
import { qualified } from './names.js';

/** NATS. It keeps every delivery, repeats included. */
export class Broker {
  /** Each has its `body`, and the `event` in that. It is `late` if it came from a coordinator that had been replaced. */
  stored = [];
  down = false;
  private count = 0;

  constructor(private readonly world) {}

  /** What one term of a coordinator has of it. */
  clientFor({ clock }, isReplaced) {
    const travel = async () => {
      await clock.sleep(this.world.chance.between(1, 10));
      if (this.down) throw new Error('NATS is away');
    };
    const publisher = {
      publish: async ({ body, tenant }) => {
        await travel();
        const event = qualified(tenant, JSON.parse(body));
        this.stored.push({ body, event, position: this.count++, late: isReplaced() });
        if (!isReplaced()) this.world.erasures.published(event);
        await travel();
      },
      close: async () => undefined,
    };
    const ofTenant = (tenant) => this.stored.filter(({ event }) => (event.tenant ?? DEFAULT_TENANT) === tenant);
    const stream = {
      async *read({ tenant }) {
        await travel();
        for (const { body, position } of ofTenant(tenant)) yield { cursor: { sequence: position, at: 0 }, body };
      },
      erase: async (tenant, unwanted) => {
        await travel();
        for (const found of ofTenant(tenant).filter(({ body }) => unwanted(body))) {
          await travel();
          this.stored = this.stored.filter((each) => each !== found);
        }
      },
    };
    return { connect: () => travel().then(() => publisher), stream };
  }
}
