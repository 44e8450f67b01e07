/** NATS. It keeps every delivery, repeats included. */
export class Broker {
  readonly deliveries = [];
  down = false;

  constructor(private readonly world) {}

  async connect({ clock }) {
    const travel = async () => {
      await clock.sleep(this.world.chance.between(1, 10));
      if (this.down) throw new Error('NATS is away');
    };
    await travel();
    return {
      publish: async ({ body }) => {
        await travel();
        this.deliveries.push(JSON.parse(body));
        await travel();
      },
      close: async () => undefined,
    };
  }
}
