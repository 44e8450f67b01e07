import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Cause, ComputerState, Start, TurnState } from 'casulo';
import { expect, onTestFinished, test } from 'vitest';
import { containersLabelled, docker } from './harness/cluster.js';
import { diskIdsOf } from './harness/disks.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({}, (started) => ({ casulo, api } = cluster = started));

/** Runs one turn, and returns it with what it printed. */
const run = (conversation, line) =>
  casulo.turn(conversation, async (turn) => {
    const result = await turn.exec(`set -e; ${line}`);
    expect(result, result.stderr).toMatchObject({ exitCode: 0 });
    return Object.assign(turn, { stdout: result.stdout });
  });
const changesOf = async (turn) =>
  (await casulo.changes(turn.id)).changes.map(({ kind, path }) => `${kind.replace('CHANGE_KIND_', '')} ${path}`);
const historyOf = async ({ computerId }) => (await api.checkpoints.listHistory({ computerId })).turns.reverse();
const folderOf = ({ computerId }) => join(cluster.nodeDataDir(), 'pool/disks', computerId);
const snapshotsOf = async (turn) => (await historyOf(turn), readdirSync(join(folderOf(turn), 'snapshots')));
const read = (ref, path) => casulo.readCheckpointFile(ref, path, 'utf8');

test('an undo puts back all that the turn and later ones did, says why, and can be taken back', async () => {
  const conversation = cluster.conversation();
  const first = await run(conversation, 'echo one >a');
  await casulo.computer(first.computerId).writeFile('between', 'turns');
  const second = await run(conversation, 'echo two >a; sudo rm /usr/bin/jq; setsid sleep 999 >/dev/null 2>&1 &');
  const third = await run(conversation, 'rm a between');
  expect(await changesOf(first)).toEqual(['CREATED /workspace/a']);
  expect(await changesOf(second)).toEqual(['REMOVED /usr/bin/jq', 'MODIFIED /workspace/a']);

  const { computer, restore } = await casulo.undo(second.id);
  expect(computer.state).toBe(ComputerState.STOPPED);
  const next = await run(conversation, 'cat a between; ls /usr/bin/jq; ! pgrep sleep');
  expect(next).toMatchObject({ stdout: 'one\nturns/usr/bin/jq\n', start: Start.RESTARTED });
  expect(next.explanation).toMatchObject({ cause: Cause.UNDONE, message: expect.stringContaining('undone') });
  expect((await cluster.event('computer.restored', first.computerId)).data.restore).toEqual(restore);
  expect(await changesOf(third)).toEqual(['REMOVED /workspace/a', 'REMOVED /workspace/between']);

  await casulo.restore({ beforeRestore: restore.id });
  const back = await run(conversation, 'ls');
  expect(back).toMatchObject({ stdout: '', start: Start.RESTARTED, explanation: { cause: Cause.RESTORED } });
  expect((await run(conversation, 'true')).start).toBe(Start.CONTINUED);
});

test('turns that only read take no snapshot, and one that writes only through a mapping does', async () => {
  const conversation = cluster.conversation();
  const first = await run(conversation, 'echo aaaa >f');
  const mapper = `import mmap, os, time
m = mmap.mmap(os.open('f', os.O_RDWR), 0)
while not os.path.exists('/dev/shm/go'): time.sleep(.01)
m[:4] = b'bbbb'
open('/dev/shm/done', 'w').close()
time.sleep(999)`;
  await casulo.computer(first.computerId).spawn(`python3 -c "${mapper}"`, { background: true });
  await run(conversation, 'until grep -qs /workspace/f /proc/*/maps; do sleep 0.02; done');
  const before = await snapshotsOf(first);
  for (const line of ['cat f', 'ls -R /usr/share/doc /workspace', 'git --version; cat f'])
    await run(conversation, line);
  expect(await snapshotsOf(first)).toEqual(before);
  const mapped = await run(conversation, 'touch /dev/shm/go; until [ -e /dev/shm/done ]; do sleep 0.02; done');
  expect((await historyOf(first)).slice(-4).map(({ wrote }) => wrote)).toEqual([false, false, false, true]);
  expect(await changesOf(mapped)).toEqual(['MODIFIED /workspace/f']);
  expect(await read({ beforeTurn: mapped.id }, 'f')).toBe('aaaa\n');
  expect(await read({ afterTurn: mapped.id }, 'f')).toBe('bbbb\n');
});

test('a process that waits in splice(2), holding the disk open for writing, holds up no checkpoint', async () => {
  const conversation = cluster.conversation();
  const splicer = `import os; r, w = os.pipe(); os.splice(r, os.open('out', os.O_WRONLY | os.O_CREAT), 1)`;
  const turn = await casulo.turn(conversation, async (turn) => {
    await turn.spawn(`exec python3 -c "${splicer}"`, { background: true });
    await turn.exec('until grep -qs pipe_wait /proc/$(pgrep python3)/wchan; do sleep 0.02; done');
    return turn;
  });
  expect(await changesOf(turn)).toContain('CREATED /workspace/out');
  expect((await run(conversation, 'echo more >more; pgrep -c python3')).stdout).toBe('1\n');
});

test('an undo is refused under a busy turn, and cancels a waiting one', async () => {
  const conversation = cluster.conversation();
  const first = await run(conversation, 'touch first');
  const turn = await casulo.beginTurn(conversation);
  await turn.exec('touch second');
  expect((await refusal(casulo.undo(first.id))).reason).toBe('TURN_IN_PROGRESS');
  expect((await refusal(casulo.changes(turn.id))).reason).toBe('TURN_IN_PROGRESS');
  await turn.pause('approval');
  await casulo.undo(turn.id);
  expect(await cluster.turn(turn.id)).toMatchObject({
    state: TurnState.ENDED,
    explanation: { cause: Cause.CANCELLED },
  });
  expect(await changesOf(turn)).toEqual(['CREATED /workspace/second']);
  expect((await run(conversation, 'ls')).stdout).toBe('first\n');
});

test("an undo and a discard leave no container behind, but for an operator's own with the same labels", async () => {
  const { id, computerId } = await run(cluster.conversation(), 'touch a');
  const Labels = { 'casulo.computer': computerId };
  const copy = await docker.createContainer({ Image: 'casulo/empty', Cmd: ['none'], Labels });
  onTestFinished(() => copy.remove());
  await casulo.undo(id);
  await api.computers.discardComputer({ computerId });
  expect((await containersLabelled(`casulo.computer=${computerId}`)).map(({ Id }) => Id)).toEqual([copy.id]);
});

test('a repeated call changes nothing, however much has happened since', async () => {
  const conversation = cluster.conversation();
  const { id: turnId, computerId } = await run(conversation, 'touch first');
  const fork = { checkpoint: { afterTurn: turnId }, conversationId: 'repeated fork', requestId: 'r' };
  const calls = () =>
    [
      () => api.checkpoints.forkCheckpoint(fork).then(({ computer }) => computer.id),
      () => api.checkpoints.createCheckpoint({ computerId, name: 'repeated', requestId: 'r' }),
      () => api.checkpoints.undoTurn({ turnId, requestId: 'r' }).then(({ restore }) => restore),
      () => api.checkpoints.dropHistory({ computerId, requestId: 'r' }),
    ].reduce(async (earlier, call) => [...(await earlier), await call()], []);
  const answers = await calls();
  const later = await run(conversation, 'touch later');
  expect(await calls()).toEqual(answers);
  expect(await run(conversation, 'ls')).toMatchObject({ stdout: 'later\n', start: Start.CONTINUED });
  expect(await changesOf(later)).toEqual(['CREATED /workspace/later']);
  expect((await refusal(api.checkpoints.forkCheckpoint({ ...fork, requestId: 's' }))).reason).toBe(
    'CONVERSATION_EXISTS',
  );

  await api.checkpoints.deleteCheckpoint({ name: 'repeated', requestId: 'd' });
  await casulo.computer(computerId).checkpoint('repeated');
  await api.checkpoints.deleteCheckpoint({ name: 'repeated', requestId: 'd' });
  expect(await read({ name: 'repeated' }, 'later')).toBe('');
});

test('a fork is independent, outlives its source, and shares none of its links', async () => {
  const conversation = cluster.conversation();
  const first = await run(conversation, 'echo one >a');
  await run(conversation, 'echo two >a');
  const computer = await casulo.fork(first.id, { conversationId: 'the fork' });
  expect(computer).toMatchObject({ conversationId: 'the fork', state: ComputerState.STOPPED, runningSeconds: 0 });
  expect((await cluster.event('computer.created', computer.id)).data.forkedFrom.afterTurn).toBe(first.id);
  const urls = await Promise.all(
    [first.computerId, computer.id].map(
      async (computerId) => (await api.screens.exposePort({ computerId, port: 80 })).url,
    ),
  );
  expect(new URL(urls[0]).host).not.toBe(new URL(urls[1]).host);

  const forked = await run('the fork', 'cat a; echo three >a');
  expect(forked).toMatchObject({ stdout: 'one\n', start: Start.RESTARTED, explanation: { cause: Cause.FORKED } });
  expect((await run(conversation, 'cat a')).stdout).toBe('two\n');
  await api.computers.discardComputer({ computerId: first.computerId });
  expect(diskIdsOf(cluster.nodeDataDir())).not.toContain(first.computerId);
  expect((await run('the fork', 'cat a')).stdout).toBe('three\n');
  expect(await refusal(casulo.undo(first.id))).toMatchObject({
    reason: 'CHECKPOINT_GONE',
    message: expect.stringMatching(/deleted at 20\d\d-.*Z, when its computer was discarded/),
  });
});

test('only the last writing turns keep theirs, and a group of turns counts as one', async () => {
  const conversation = await cluster.conversationOf({ checkpoints: 3 });
  const turns = [];
  for (const name of 'abc') turns.push(await run(conversation, `touch ${name}`));
  for (const name of '12345678') turns.push(await run({ ...conversation, checkpointGroup: 'tools' }, `touch ${name}`));
  for (const name of 'abc1') await run(conversation, `cat ${name}`);
  const kept = (await historyOf(turns[0])).map(({ before }) => Number(before.kept)).join('');
  expect(kept).toBe('011' + '11001111' + '1111');
  const gone = await refusal(casulo.undo(turns[0].id));
  expect(gone).toMatchObject({
    reason: 'CHECKPOINT_GONE',
    message: expect.stringMatching(/deleted at 20.*later turns/),
  });
  expect((await run(conversation, 'true')).start).toBe(Start.CONTINUED);

  await api.agents.putAgent({ agent: { id: conversation.agentId, checkpoints: 0 } });
  const last = await run(conversation, 'touch off');
  expect(await snapshotsOf(last)).toEqual([]);
  expect((await refusal(casulo.undo(last.id))).message).toContain('`checkpoints` was 0');
});

test('a shared environment takes none by itself, and cannot be put back', async () => {
  const conversation = await cluster.conversationOf({ sharedEnvironment: true });
  const turn = await run(conversation, 'echo shared >a');
  expect(readdirSync(folderOf(turn))).not.toContain('snapshots');
  expect((await refusal(casulo.undo(turn.id))).reason).toBe('SHARED_ENVIRONMENT');
  await casulo.computer(turn.computerId).checkpoint('of the shared');
  expect((await refusal(casulo.restore({ name: 'of the shared' }))).reason).toBe('SHARED_ENVIRONMENT');
  await casulo.fork({ name: 'of the shared' }, { agentId: 'default', conversationId: 'from the shared' });
  expect((await run('from the shared', 'cat a')).stdout).toBe('shared\n');
});

test('checkpoints hold one further allowance: the oldest automatic ones go, and new named ones are refused', async () => {
  const conversation = await cluster.conversationOf({ diskBytes: 64 * MIB });
  const fill = () => run(conversation, 'rm -f big; head -c 35M /dev/urandom >big');
  const turns = [await fill(), await fill(), await fill(), await fill()];
  const { after } = await until('the oldest to go', async () =>
    (await historyOf(turns[0])).find(({ after }) => !after.kept),
  );
  expect(after.message).toContain('more than its disk allowance');
  expect((await historyOf(turns[0])).map(({ after }) => after.kept)).toEqual([false, true, true, true]);

  const computer = casulo.computer(turns[0].computerId);
  for (const name of ['full 1', 'full 2', 'full 3']) await computer.checkpoint(name).then(fill);
  expect(await refusal(computer.checkpoint('full 4'))).toMatchObject({ reason: 'LIMIT_EXCEEDED' });
  await casulo.deleteCheckpoint('full 1');
  await computer.checkpoint('full 4');
  expect((await casulo.readCheckpointFile({ name: 'full 2' }, 'big')).length).toBe(35 * MIB);
});

test('a deleted file can be read without waking the computer, until its history is dropped', async () => {
  const conversation = cluster.conversation();
  const first = await run(
    conversation,
    'echo private >secret; ln -s /etc/hostname own; ln -s ../../../../../root/x out',
  );
  const second = await run(conversation, 'rm secret');
  const { computerId } = first;
  await api.computers.hibernateComputer({ computerId });
  expect(await read({ beforeTurn: second.id }, 'secret')).toBe('private\n');
  expect(await read({ afterTurn: first.id }, 'own')).not.toBe(readFileSync('/etc/hostname', 'utf8'));
  expect((await refusal(read({ afterTurn: first.id }, 'out'))).reason).toBe('FILE_NOT_FOUND');
  await casulo.computer(computerId).dropHistory();
  expect(await snapshotsOf(first)).toEqual([]);
  expect((await refusal(read({ beforeTurn: second.id }, 'secret'))).message).toMatch(/at 20.*history was dropped/);
  expect((await cluster.computer(computerId)).state).toBe(ComputerState.HIBERNATED);
  await cluster.event('computer.history_dropped', computerId);
  expect(await changesOf(await run(conversation, 'touch again'))).toEqual(['CREATED /workspace/again']);
});

test('a named checkpoint is taken within a turn, outlives its computer, and leaves nothing once deleted', async () => {
  const disks = diskIdsOf(cluster.nodeDataDir());
  const conversation = cluster.conversation();
  const name = 'né/../ *>\n';
  const checkpoint = await casulo.turn(conversation, async (turn) => {
    await turn.exec('echo saved >a');
    const saved = await turn.checkpoint(name);
    await turn.exec('echo later >a');
    expect((await refusal(turn.checkpoint(name))).reason).toBe('CHECKPOINT_EXISTS');
    return saved;
  });
  expect((await cluster.event('checkpoint.created', checkpoint.id)).data.checkpoint).toEqual(checkpoint);
  await api.computers.discardComputer({ computerId: checkpoint.computerId });
  const [holder] = diskIdsOf(cluster.nodeDataDir()).filter((id) => !disks.includes(id));
  expect(readdirSync(join(folderOf({ computerId: holder }), 'snapshots'))).toHaveLength(1);
  expect((await api.computers.listComputers({})).computers.map(({ id }) => id)).not.toContain(holder);
  expect(await casulo.listCheckpoints({ ...conversation, agentId: 'default' })).toEqual([checkpoint]);

  const { computer, restore } = await casulo.restore({ name });
  expect(restore).toBeUndefined();
  expect((await run(conversation, 'cat a; echo newer >a')).stdout).toBe('saved\n');
  await casulo.restore({ name });
  expect((await run(conversation, 'cat a')).stdout).toBe('saved\n');

  await casulo.deleteCheckpoint(name);
  await api.computers.discardComputer({ computerId: computer.id });
  expect(diskIdsOf(cluster.nodeDataDir())).toEqual(disks);
  await cluster.event('checkpoint.deleted', checkpoint.id);
  expect((await refusal(casulo.restore({ name }))).message).toMatch(/deleted at 20.*on request/);
  expect((await refusal(casulo.restore({ name: 'never' }))).reason).toBe('CHECKPOINT_NOT_FOUND');
});
