/**
 * Which items a timer should look at, by group, so that those with nothing due cost it nothing. An item stays due until
 * it is told to rest. A rest may end up to one slot early, and never late.
 */
export class Agenda<Item, Group> {
  private readonly due = new Map<Group, Set<Item>>();
  private readonly slots = new Map<number, Set<Item>>();
  private readonly slotOf = new Map<Item, number>();
  private readonly groupOf = new Map<Item, Group>();
  private present: number;

  constructor(
    private readonly slotMs: number,
    now: number,
  ) {
    this.present = Math.floor(now / slotMs);
  }

  /** It is due at once. */
  add(item: Item, group: Group): void {
    this.remove(item);
    this.groupOf.set(item, group);
    this.makeDue(item);
  }

  remove(item: Item): void {
    this.takeOut(item);
    this.groupOf.delete(item);
  }

  /** Infinity: until it is stirred. */
  rest(item: Item, until: number): void {
    const slot = Math.floor(until / this.slotMs);
    if (!this.groupOf.has(item)) return;
    if (slot <= this.present) return this.makeDue(item);
    this.takeOut(item);
    this.slotOf.set(item, slot);
    if (slot < Infinity) this.slots.set(slot, (this.slots.get(slot) ?? new Set<Item>()).add(item));
  }

  /** Ends its rest by then. */
  stir(item: Item, by = -Infinity): void {
    if (Math.floor(by / this.slotMs) < (this.slotOf.get(item) ?? -Infinity)) this.rest(item, by);
  }

  dueIn(group: Group, now: number): Item[] {
    while (this.present < Math.floor(now / this.slotMs))
      for (const item of this.slots.get(++this.present) ?? []) this.makeDue(item);
    return [...(this.due.get(group) ?? [])];
  }

  private makeDue(item: Item): void {
    const group = this.groupOf.get(item) as Group;
    if (this.due.get(group)?.has(item)) return;
    this.takeOut(item);
    this.due.set(group, (this.due.get(group) ?? new Set<Item>()).add(item));
  }

  private takeOut(item: Item): void {
    const slot = this.slotOf.get(item);
    if (slot === undefined) return void this.due.get(this.groupOf.get(item) as Group)?.delete(item);
    this.slotOf.delete(item);
    if (this.slots.get(slot)?.delete(item) && this.slots.get(slot)?.size === 0) this.slots.delete(slot);
  }
}
