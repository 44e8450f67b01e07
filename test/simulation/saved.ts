// What must hold of all that is reported saved. It judges by what the objects really hold, and not by the table of uses.
import { fateOf } from '../../coordinator/saves/progress.js';
import { hasPin, namesOf } from '../../coordinator/saves/shelf.js';
import { ComputerState } from '../../shared/api.js';
import { listOf } from './snapshots.js';

export class Saved {
  constructor(private readonly world) {}

  /** The manifest of a saved snapshot, and its packs. */
  objectsOf(name) {
    return [`${name}.m`, ...Object.values(this.world.bucket.written.get(`${name}.m`)?.packs ?? {})];
  }

  filesIn(name) {
    return new Set(Object.keys(this.world.bucket.written.get(`${name}.m`)?.packs ?? { 'no manifest': '' }));
  }

  /** The files that a computer would come back with. */
  headOf({ saved }) {
    return saved ? this.filesIn(namesOf(saved.shelf).at(-1)) : new Set();
  }

  /** Which of the computer's versions that is, and the acknowledged changes that it lacks. */
  compare(row) {
    const { versions, acknowledged } = this.world.truth.computer(row.id);
    const head = this.headOf(row);
    const headList = listOf(head);
    const index = row.saved ? versions.findLastIndex(({ list }) => list === headList) : -1;
    return { head, index, lacking: acknowledged.filter((each) => each.index > index && !head.has(each.path)) };
  }

  computerChanged(row, before) {
    const { world } = this;
    const known = world.truth.computer(row.id);
    if (row.state === ComputerState.DISCARDED) return;
    world.check(row.saved || !before?.saved, 'saved', `${row.id} is no longer saved`);
    if (!row.saved || JSON.stringify(row.saved) === JSON.stringify(before?.saved)) return;
    for (const name of namesOf(row.saved.shelf)) known.savedNames.add(name);
    this.requireWhole(row);
    if (namesOf(row.saved.shelf).some((name) => this.objectsOf(name).some((each) => !each.includes(row.id))))
      world.reach(`objects shared by ${row.purpose ?? (row.fork ? 'a fork' : 'a new computer')}`, row.id);
    if (row.purpose) return;
    const { head, index, lacking } = this.compare(row);
    world.check(index >= 0, 'saved', `${row.id} is saved with [${listOf(head)}], which it never had`);
    const told = world.database.turns.get(row.saved.covers.lastTurnId);
    for (const each of known.acknowledged) {
      const turn = each.inTurn && world.database.turns.get(each.turnId);
      if (turn?.ordinal && fateOf(row, turn) === 'saved') each.promised = true;
      if (turn && turn === told) each.promised = true;
    }
    this.requirePromised(row, lacking);
  }

  /** SaveComputer has answered, for a turn or for all that had been acknowledged when it was asked. */
  answered(computerId, turnId, askedAt) {
    const row = this.world.database.computers.get(computerId);
    if (row.state === ComputerState.DISCARDED) return;
    const { acknowledged } = this.world.truth.computer(computerId);
    for (const each of acknowledged)
      each.promised ||= turnId ? each.inTurn && each.turnId === turnId : each.at < askedAt && !each.lost;
    this.requirePromised(row, this.compare(row).lacking);
    this.world.reach(turnId ? 'wait for a saved turn' : 'save on request');
  }

  /** After each commit. A named checkpoint that was once saved stays so, with whatever holder. */
  checkNamed() {
    const { world } = this;
    for (const { id, name, holderId, gone } of world.database.checkpoints.values()) {
      const [known, { saved }] = [world.truth.checkpoint(name), world.database.computers.get(holderId)];
      if (gone || known.deleteAsked) continue;
      world.check(hasPin(saved, id) || !known.savedAs, 'saved', `${name} is no longer saved`);
      const savedAs = saved?.shelf.names[saved.shelf.history.snapshots.find(({ pins }) => pins.includes(id))?.id];
      if (savedAs && savedAs !== known.savedAs)
        world.checkpoints.requireFiles({ name }, listOf(this.filesIn(savedAs)), 'saved', 'the saved');
      known.savedAs = savedAs;
    }
  }

  deleted(object) {
    const { world } = this;
    for (const row of world.database.computers.values()) {
      if (row.saved && row.state !== ComputerState.DISCARDED)
        world.check(!this.neededBy(row).includes(object), 'saved', `${object} was deleted, and ${row.id} needs it`);
    }
    for (const { name, gone } of world.database.checkpoints.values()) {
      const { savedAs, deleteAsked } = world.truth.checkpoint(name);
      if (savedAs && !gone && !deleteAsked)
        world.check(!this.objectsOf(savedAs).includes(object), 'saved', `${object} was deleted, and ${name} needs it`);
    }
    if (object.includes('/images/')) this.requireImage();
  }

  missingOf(row) {
    return this.neededBy(row).filter((name) => !this.isThere(name));
  }

  neededBy({ id, saved }) {
    const record = `${this.world.database.installationId}/computers/${id}/record.${saved.record}`;
    return [...(saved.record ? [record] : []), ...namesOf(saved.shelf).flatMap((name) => this.objectsOf(name))];
  }

  private isThere(name) {
    return this.world.bucket.objects.has(name) || this.world.bucket.damaged.has(name);
  }

  private requireWhole(row) {
    const missing = this.missingOf(row);
    this.world.check(missing.length === 0, 'saved', `${row.id} is saved without ${missing}`);
    this.requireImage();
  }

  private requireImage() {
    const { bucket, database } = this.world;
    const needed = [...database.computers.values()].some(({ saved }) => saved);
    const images = [...bucket.written.keys()].filter((name) => /\/images\/.*\.m$/.test(name));
    const whole = images.some((name) => this.objectsOf(name.slice(0, -2)).every((each) => this.isThere(each)));
    const spoilt = [...bucket.damaged].some((name) => name.includes('/images/'));
    this.world.check(!needed || whole || spoilt, 'saved', 'the image is not in the store');
  }

  private requirePromised({ id }, lacking) {
    const { acknowledged } = this.world.truth.computer(id);
    const broken = acknowledged.filter((each) => each.promised && (each.lost || lacking.includes(each)));
    this.world.check(broken.length === 0, 'saved', `${id} is reported saved without ${broken.map(({ path }) => path)}`);
  }
}
