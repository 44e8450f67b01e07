// kill -9 of a node agent at each step in the life of a disk. A step is killed in the attempt that follows the last kill.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { Admission } from 'casulo';
import { scratchFolder } from '../harness/cluster.js';
import { diskIdsOf, loopFilesUnder, poolOf } from '../harness/disks.js';
import { startCasulo, toFlags } from '../harness/programs.js';
import { Traps } from '../harness/traps.js';
import { WAIT_MS } from './harness/installation.js';
import { MIB, subject, until } from './harness/subject.js';

/** A second node beside that of `casulo up`. */
class Victim {
  dataDir = scratchFolder();
  traps = new Traps(scratchFolder());

  async join(up) {
    const [, , , ...words] = (await up.cli(['node', 'join-command'])).stdout.trim().split(' ');
    this.flags = [...words, ...toFlags({ dataDir: this.dataDir, warm: 0, guestTimeout: '3m' })];
    await this.start().says('is ready', WAIT_MS);
    this.nodeId = /node (\w+) has joined/.exec(this.program.stdout)[1];
  }

  start() {
    return (this.program = startCasulo(['node-agent', ...this.flags], { env: this.traps.env }));
  }

  async crashing([first, ...rest], work) {
    const crashes = async () => {
      for (const next of [...rest, undefined]) {
        await this.traps.sprung(`before ${next}`, WAIT_MS);
        await this.program.closed;
        const { child } = this.start();
        if (next) this.traps.arm(next, child.pid);
      }
    };
    this.traps.arm(first, this.program.child.pid);
    return (await Promise.all([work(), crashes()]))[0];
  }
}

subject('crashes', { nodeTimeout: '10m', signalTimeout: '10m' }, (check) => {
  check('a disk stays whole through kill -9 at each step of making, mounting, growing and moving it', async (up) => {
    const { fleet, agents } = up.api;
    const [{ id: ownId }] = (await fleet.listNodes({})).nodes;
    await fleet.cordonNode({ nodeId: ownId });
    const victim = new Victim();
    try {
      await victim.join(up);
      const conversation = await up.conversationOf({ size: '1cpu-512mb', diskBytes: 150 * MIB });
      const inTurn = (line) =>
        up.casulo.turn(conversation, async (turn) => ({ ...turn.computer, said: (await turn.exec(line)).stdout }));
      const { id, said: hash } = await victim.crashing(['^mke2fs', '^nsenter'], () =>
        inTurn('head -c 5M /dev/urandom | tee kept | md5sum'),
      );

      await (await up.container(id)).kill();
      await until('its container to go', async () => !(await up.container(id)));
      await agents.putAgent({ agent: { id: conversation.agentId, diskBytes: 1024 * MIB }, updateMask: ['disk_bytes'] });
      const growing = ['^flock .* true', '^e2fsck -f -y', '^flock .* resize2fs', '^e2fsck -f -n'];
      const grown = await victim.crashing([...growing, `^perl .* hold .*${id}`, '^nsenter'], () =>
        inTurn('md5sum <kept; df -BG --output=size / | tail -1'),
      );
      assert.match(grown.said, new RegExp(`^${hash} *[12]G\n$`));

      const drain = async (from, to) => {
        await fleet.uncordonNode({ nodeId: to });
        await fleet.drainNode({ nodeId: from });
      };
      const drained = (nodeId) =>
        until('the drain', async () => (await up.node(nodeId)).admission === Admission.DRAINED);
      await victim.crashing(['^e2fsck -f -y', '^xfs_io .*/disk$'], () => drain(victim.nodeId, ownId));
      await drained(victim.nodeId);
      await victim.crashing(['^xfs_io .*/draft$', '^setpriv'], () => drain(ownId, victim.nodeId));
      await drained(ownId);
      const moved = await inTurn('md5sum <kept');
      assert.deepEqual([moved.nodeId, moved.said], [victim.nodeId, hash]);

      await up.discardAll();
      for (const dataDir of [victim.dataDir, up.dataDir]) {
        await until('the disks to go', () => diskIdsOf(dataDir).length === 0);
        await until('the loop devices to be free', () => loopFilesUnder(poolOf(dataDir)).length === 0);
      }
      assert.doesNotMatch(readFileSync('/proc/mounts', 'utf8'), /\/run\/casulo\/stage/);
    } finally {
      await victim.program?.stop();
    }
  });
});
