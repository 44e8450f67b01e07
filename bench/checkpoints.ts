import assert from 'node:assert';
import { until } from '../test/harness/wait.js';
import { asLong, benchOn, fill, several } from './many-files.js';
import { median, sideBySide, timed, timedEach } from './measure.js';

const TURNS = 500;

export async function checkpoints(cluster) {
  const { casulo } = cluster;
  const { exec, turn, settled, toOutput } = benchOn(cluster);
  const [conversation, off] = [cluster.conversation(), await cluster.conversationOf({ checkpoints: 0 })];
  const { computerId } = await turn(conversation, fill());
  const computer = casulo.computer(computerId);
  const plain = casulo.computer((await turn(off, fill())).computerId);
  let count = 0;
  const write = () => `echo ${++count} >w/${count % 500}/new-${count}`;

  // From the call that ends a writing turn until its checkpoint is on disk, less the same for a turn that needs none.
  const ending = async (line) => {
    const open = await casulo.beginTurn(conversation);
    await exec(open, line);
    return timed(() => open.end().then(() => settled(computerId)));
  };
  const checkpoint = async () => (await ending(write())) - (await ending('true'));
  await settled(computerId);
  const early = await several(21, checkpoint);
  const copies = await several(3, async () => {
    const ms = await timed(() => exec(plain, 'cp -a w copy'));
    await exec(plain, 'rm -r copy; sync -f .');
    return ms;
  });
  const rows = [asLong('A checkpoint; cp -a', { casulo: early, docker: copies })];

  const find = () => timed(() => exec(computer, 'find w >/dev/null'));
  const changes = async () => {
    const { id } = await turn(
      conversation,
      `${write()}; echo more >>w/250/25000; rm -f w/100/${10000 + (count % 100)}`,
    );
    await settled(computerId);
    return timed(async () => assert((await casulo.changes(id)).changes.length >= 2));
  };
  rows.push(asLong('Changes of three files; find', await sideBySide({ rounds: 15 }, changes, find)));
  const all = await turn(cluster.conversation(), fill());
  await settled(all.computerId);
  const listAll = async () => {
    let paths = 0;
    const ms = await timed(async () => {
      for await (const { path } of casulo.eachChange(all.id)) if (path) paths++;
    });
    assert.equal(paths, 50_501);
    return ms;
  };
  const printAll = () => timed(() => exec(computer, 'find w'));
  rows.push(
    asLong('Changes of all 50,000; find, printed', await sideBySide({ rounds: 3, warmUp: 0 }, listAll, printAll)),
  );

  const cold = async () => (await toOutput(cluster.conversation())) + median(early);
  const last = await turn(conversation, write());
  const fork = () => {
    const forked = cluster.conversation();
    return toOutput(forked, () => casulo.fork(last.id, forked));
  };
  rows.push(
    asLong('Fork to first output; a cold start and a checkpoint', await sideBySide({ rounds: 11 }, fork, cold)),
  );
  const undo = async () => {
    const { id } = await turn(conversation, write());
    await settled(computerId);
    return toOutput(conversation, () => casulo.undo(id), true);
  };
  rows.push(asLong('Undo to first output; the same', await sideBySide({ rounds: 11 }, undo, cold)));

  const backToBack = (where, line) => () => timedEach(25, () => turn(where, line()));
  // A checkpoint takes longer as the turns go by, so each round measures its own.
  const withCheckpoint = (measure) => async () => (await measure()) + median(await several(3, checkpoint));
  const writing = await sideBySide(
    { rounds: TURNS / 25 },
    backToBack(conversation, write),
    withCheckpoint(backToBack(off, write)),
  );
  rows.push(asLong('Turns that write a file; with none taken, and a checkpoint', writing));
  await settled(computerId);
  const read = () => 'cat w/1/100 >/dev/null';
  const reading = await sideBySide({ rounds: 15 }, backToBack(conversation, read), backToBack(off, read));
  rows.push(asLong('Turns that only read; with none taken', reading));
  rows.push(
    asLong(`A checkpoint after ${TURNS} turns; at first`, { casulo: await several(21, checkpoint), docker: early }),
  );
  return rows;
}

export async function warmEnvironment(cluster) {
  const { toOutput } = benchOn(cluster);
  const { agentId } = await cluster.conversationOf({ setup: fill() });
  await cluster.casulo.awaitEnvironment(agentId);
  const start = (agent) => async () => {
    await until('a refill', async () => (await cluster.node(cluster.nodes[0].id)).warmComputers === 4);
    return toOutput(cluster.conversation(agent));
  };
  const times = await sideBySide({ rounds: 20, warmUp: 5 }, start(agentId), start(undefined));
  return [asLong('New conversation in a warm environment; a plain warm one', times)];
}
warmEnvironment.settings = { nodes: [{ warm: 2 }] };
