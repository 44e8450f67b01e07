import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Casulo, Cause, TurnState } from 'casulo';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { Cluster } from './harness/cluster.js';
import { limitedParent } from './harness/parent-cgroup.js';
import { MIB, useCluster } from './harness/use-cluster.js';
import { readUntil, refusal, until } from './harness/wait.js';

let cluster, casulo, api;
useCluster({ idleTimeout: '12s', renewalInterval: '1s' }, (started) => ({ casulo, api } = cluster = started));

async function small(settings) {
  const conversation = await cluster.conversationOf({ size: '1cpu-512mb', ...settings });
  return Object.assign(await casulo.beginTurn(conversation), { conversation });
}
const causeOf = async (workspace, line, options) => (await workspace.exec(line, options)).explanation.cause;
const usable = async (workspace) => expect((await workspace.exec('echo fine | tee note | cat')).stdout).toBe('fine\n');

describe('beside a neighbour that works all the while', () => {
  let neighbour, working, offender;
  let [rounds, over] = [0, false];
  beforeAll(async () => {
    [neighbour, offender] = [await small(), await small({ diskBytes: 200 * MIB })];
    working = (async () => {
      for (; !over; rounds++)
        expect((await neighbour.exec(`echo ${rounds} >n; sleep 0.2; cat n`)).stdout).toBe(`${rounds}\n`);
    })();
    working.catch(() => {});
  });
  afterAll(async () => {
    over = true;
    await working;
    expect(cluster.eventsOf(neighbour.computerId, 'computer.hibernated')).toEqual([]);
    expect((await neighbour.end()).explanation.cause).toBe(Cause.COMPLETED);
  });
  const neighbourWorks = (from = rounds) => Promise.race([working, until('the neighbour', () => rounds > from + 2)]);

  test('a flood of processes is killed and told so, and a bystander is not', async () => {
    await api.computers.resizeComputer({ computerId: offender.computerId, size: '1cpu-2gb' });
    const bystander = await offender.spawn('read -r; exit 3', { stdin: true });
    const { explanation } = await offender.exec(
      `perl -e 'while (1) { my $pid = fork; sleep 600 if defined $pid && !$pid }'`,
    );
    expect(explanation).toMatchObject({
      cause: Cause.PROCESS_LIMIT,
      message: expect.stringContaining('4096 processes'),
    });
    const threads = `python3 -c "import threading, time\nwhile 1: threading.Thread(target=time.sleep, args=[600], daemon=True).start()"`;
    expect(await causeOf(offender, threads)).toBe(Cause.PROCESS_LIMIT);
    await bystander.closeInput();
    expect((await bystander.wait()).explanation.cause).toBe(Cause.EXITED);
    await Promise.all([usable(offender), neighbourWorks()]);
  });

  test('a fork bomb that has left its command behind is cleared away', async () => {
    // It waits to be seen, since once it is lit it may be gone before any command can look.
    const bomb = 'select undef, undef, undef, 0.05 until -e "lit"; fork, select undef, undef, undef, 0.1 while 1';
    await offender.exec(`cp /usr/bin/perl bomb; ./bomb -e '${bomb}' &`);
    await until('the bomb to start', async () => (await offender.exec('pgrep -x bomb')).exitCode === 0);
    await offender.writeFile('lit', '');
    await neighbourWorks();
    await until('the bomb to go', async () => (await offender.exec('pgrep -x bomb')).exitCode === 1, 90_000);
    await usable(offender);
  });

  test('a CPU spin stays within its size, and runs into its timeout', async () => {
    const { cpuSeconds, runningSeconds } = await cluster.computer(offender.computerId);
    const line = 'for _ in {1..64}; do { echo spinning; while :; do :; done; } & done; wait';
    const spin = await offender.spawn(line, { timeoutMs: 5000 });
    // Enough of them to take more than its one CPU.
    await readUntil(spin, 'spinning\n'.repeat(4));
    await Promise.all([usable(offender), neighbourWorks()]);
    expect((await spin.wait()).explanation.cause).toBe(Cause.TIMED_OUT);
    const after = await cluster.computer(offender.computerId);
    expect(after.cpuSeconds).toBeGreaterThan(cpuSeconds);
    expect(after.cpuSeconds - cpuSeconds).toBeLessThan(after.runningSeconds - runningSeconds + 2);
  });

  test('a memory hog, a filler of /dev/shm and a hoarder of files each hear the cause', async () => {
    expect(await causeOf(offender, `python3 -c "b'x' * (3 << 30)"`)).toBe(Cause.OUT_OF_MEMORY);
    expect((await offender.exec('cat /dev/zero >/dev/shm/all')).stderr).toContain('No space left on device');
    const hoard = `ulimit -n 20000; python3 -c "[open('/dev/null') for _ in range(17000)]"`;
    expect((await offender.exec('sudo bash', { stdin: hoard })).stderr).toContain('Too many open files');
    await Promise.all([usable(offender), neighbourWorks()]);
  });

  test('endless output costs the daemons and the computer bounded memory', async () => {
    const daemons = [cluster.coordinator, cluster.nodes[0]];
    const before = daemons.map(({ peakBytes }) => peakBytes);
    const unread = await offender.spawn('yes', { background: true });
    const read = await offender.spawn('yes');
    let bytes = 0;
    for await (const { data } of read.bytes()) if ((bytes += data.length) > 200 * MIB) break;
    expect(bytes).toBeGreaterThan(200 * MIB);
    expect((await offender.processes()).find(({ id }) => id === unread.id).exit).toBeUndefined();
    await neighbourWorks();
    for (const [at, { peakBytes }] of daemons.entries()) expect(peakBytes - before[at]).toBeLessThan(120 * MIB);
    for (const { id } of [read, unread])
      await api.processes.killProcess({ computerId: offender.computerId, processId: id });
    await usable(offender);
  });

  test('a disk filler is refused its writes, and neither it nor the neighbour is stopped', async () => {
    expect(await causeOf(offender, 'fallocate -l 100G big; cat /dev/zero >rest')).toBe(Cause.DISK_FULL);
    await neighbourWorks();
    expect((await cluster.turn(offender.id)).state).toBe(TurnState.BUSY);
    expect(await causeOf(offender, 'rm big rest')).toBe(Cause.EXITED);
    await usable(offender);
  });
});

test('an agent gets no more than its max_computers, however many ask at once', async () => {
  const { agentId } = await cluster.conversationOf({ size: '1cpu-512mb', maxComputers: 2 });
  const results = await Promise.allSettled([1, 2, 3, 4].map(() => casulo.beginTurn(cluster.conversation(agentId))));
  expect(results.map(({ reason }) => reason?.reason).sort()).toEqual([
    'LIMIT_EXCEEDED',
    'LIMIT_EXCEEDED',
    undefined,
    undefined,
  ]);
  await api.computers.discardComputer({ computerId: results.find(({ value }) => value).value.computerId });
  await casulo.turn(cluster.conversation(agentId), usable);
});

test('a computer has eight capabilities and seccomp, holds no secret, and can install a package with apt', async () => {
  const turn = await small();
  const { stdout } = await turn.exec(`sudo grep -E '^(CapBnd|Seccomp):' /proc/self/status`);
  expect(stdout).toBe('CapBnd:\t00000000200000fb\nSeccomp:\t2\n');
  const inside = (await turn.exec('sudo cat /proc/[0-9]*/{environ,cmdline} /opt/casulo/* /proc/mounts')).stdout;
  for (const known of ['/usr/bin/tini\0', '#!/bin/bash', 'proc /proc proc'])
    expect(inside.includes(known), known).toBe(true);
  const key = readFileSync(join(cluster.folder, 'node-0/node-agent.db'), 'latin1').match(
    /PRIVATE KEY-----\\n(.{40})/,
  )[1];
  for (const secret of [cluster.token, cluster.ticket.joinToken, key, 'docker.sock'])
    expect(inside.includes(secret)).toBe(false);

  const install = `set -e; mkdir -p p/DEBIAN /tmp/repo; cd p
    printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: x\n' >DEBIAN/control
    printf '#!/bin/sh -e\nuseradd --system tool\ninstall -o tool -g tool -m 2755 /bin/id /usr/bin/tool\nrunuser -u tool tool\n' >DEBIAN/postinst
    chmod +x DEBIAN/postinst; dpkg-deb -b . /tmp/repo/tool.deb; cd /tmp/repo
    { dpkg-deb -f tool.deb; echo "Filename: ./tool.deb"; echo "Size: $(stat -c %s tool.deb)"; echo "SHA256: $(sha256sum <tool.deb | cut -c-64)"; } >Packages
    echo 'deb [trusted=yes] copy:/tmp/repo ./' >/tmp/tool.list
    apt='sudo apt-get -y -o Dir::Etc::SourceList=/tmp/tool.list -o Dir::Etc::SourceParts=-'
    $apt update; $apt install tool; stat -c '%U %a' /usr/bin/tool`;
  expect(await turn.exec(install)).toMatchObject({
    exitCode: 0,
    stdout: expect.stringMatching(/\(tool\).*tool 2755\n$/s),
  });
});

test('links, .. and special files touch nothing outside the computer, and hang nothing', async () => {
  const outside = mkdtempSync(join(tmpdir(), 'casulo-test-'));
  try {
    writeFileSync(join(outside, 'secret'), "the host's");
    const turn = await small();
    await turn.exec(
      `mkdir d; cd d; ln -s ${outside} out; ln -s ../../../../../../../..${outside} up; ln -s /dev/zero zero; mkfifo fifo; echo x >plain`,
    );
    expect((await turn.list('d')).map(({ name }) => name)).toEqual(['fifo', 'out', 'plain', 'up', 'zero']);
    for (const path of [
      'd/out/secret',
      'd/up/secret',
      `../../../..${outside}/secret`,
      `/proc/1/root/../../..${outside}/secret`,
    ])
      expect((await refusal(turn.readFile(path))).reason).toBe('FILE_NOT_FOUND');
    for (const path of ['d/fifo', 'd/zero', '/dev/zero', '/dev/full']) {
      expect((await refusal(turn.readFile(path))).reason).toBe('NOT_A_FILE');
      expect((await refusal(turn.writeFile(path, 'x'))).reason).toBe('NOT_A_FILE');
    }
    await turn.copyOut('d', join(outside, 'copy'));
    expect(readdirSync(join(outside, 'copy'))).toEqual(['plain']);

    // A computer may put anything in the place of tar.
    const archive = `import sys, tarfile, io
with tarfile.open(fileobj=sys.stdout.buffer, mode='w|') as out:
    for name, kind, target in [('.', tarfile.DIRTYPE, ''), ('./a', tarfile.SYMTYPE, '..'), ('./a/secret', tarfile.REGTYPE, ''), ('./../secret', tarfile.REGTYPE, ''), ('../secret', tarfile.REGTYPE, ''), ('${outside}/made', tarfile.REGTYPE, ''), ('./hard', tarfile.LNKTYPE, '../secret'), ('./hard', tarfile.REGTYPE, ''), ('null', tarfile.CHRTYPE, '')]:
        entry = tarfile.TarInfo(name); entry.type = kind; entry.linkname = target; out.addfile(entry, io.BytesIO())`;
    await turn.writeFile('~/.local/bin/tar', `#!/usr/bin/python3\n${archive}`, { mode: 0o755 });
    expect(await turn.copyOut('d', join(outside, 'second'))).toEqual(expect.arrayContaining(['../secret', 'null']));
    expect([readdirSync(outside), readFileSync(join(outside, 'secret'), 'utf8')]).toEqual([
      ['copy', 'second', 'secret'],
      "the host's",
    ]);
  } finally {
    rmSync(outside, { recursive: true });
  }
});

async function withCluster(settings, work) {
  const own = await Cluster.start(settings);
  await work(own).finally(() => own.stop());
  expect(own.faults).toEqual([]);
}

test('a kill for the memory of the host says so, and suggests no size', async () => {
  const parent = await limitedParent(700 * MIB);
  await withCluster({ nodes: [{ cgroupParent: parent.name }] }, async (own) => {
    const hog = `python3 -c "b'x' * (900 << 20)"`;
    const turn = await own.casulo.beginTurn(own.conversation());
    const { explanation } = await turn.exec(hog);
    expect(explanation).toMatchObject({ cause: Cause.HOST_OUT_OF_MEMORY, memoryKill: { suggestedSize: '' } });
    expect(explanation.message).toBe(
      "The command was stopped because the computer's host ran out of memory, though the computer was within its 2 GB. " +
        'Your files are safe. A larger size would not help. Try again in a moment.',
    );
    expect((await own.event('memory.exhausted', turn.computerId)).data.explanation).toEqual(explanation);
    expect(own.eventsOf(turn.computerId, 'memory.warning')).toEqual([]);
    const smaller = await own.casulo.beginTurn(await own.conversationOf({ size: '1cpu-512mb' }));
    expect(await causeOf(smaller, hog)).toBe(Cause.OUT_OF_MEMORY);
  }).finally(parent.remove);
});

test('a node that is low on disk takes no new computers, and one that cannot set rules starts none', async () => {
  await withCluster({}, async (own) => {
    const conversation = own.conversation();
    const computerId = await own.casulo.turn(conversation, (turn) => turn.computerId);
    await own.nodes[0].stop();
    own.nodeSettings[0].diskReserve = '900tb';
    writeFileSync(
      join(own.folder, 'nft'),
      `#!/bin/sh\n[ -e "$0.broken" ] && echo no such table >&2 && exit 1\nPATH=\${PATH#*:} exec nft "$@"`,
      { mode: 0o755 },
    );
    await own.startNode(0, { PATH: `${own.folder}:${process.env.PATH}` });
    expect(await refusal(own.casulo.beginTurn(own.conversation()))).toMatchObject({
      reason: 'NO_CAPACITY',
      message: expect.stringContaining('Disk is short'),
    });
    await own.casulo.turn(conversation, usable);

    await own.api.computers.resizeComputer({ computerId, size: '1cpu-512mb' });
    writeFileSync(join(own.folder, 'nft.broken'), '');
    expect((await refusal(own.casulo.beginTurn(conversation))).message).toContain(
      'rules could not be set: no such table',
    );
    expect(await own.container(computerId)).toBeUndefined();
    rmSync(join(own.folder, 'nft.broken'));
    expect(await own.casulo.turn(conversation, (turn) => turn.readFile('note', 'utf8'))).toBe('fine\n');
  });
});

test("a token past its rate or its open calls is refused at once, and neither its turns nor another's calls are", async () => {
  await withCluster({ rateLimit: 20, openCallLimit: 30 }, async (own) => {
    const { secret: token } = await own.api.tokens.createToken({ name: 'eager' });
    const [eager, patient] = [
      new Casulo({ address: own.address, token, retryForMs: 0 }),
      new Casulo({ address: own.address, token }),
    ];
    const { turn } = await eager.api.turns.beginTurn({ conversationId: 'a' });
    await until(
      'a refusal',
      async () => (await eager.api.agents.listSizes({}).catch((error) => error)).reason === 'RATE_LIMITED',
    );
    await eager.api.turns.signalTurn({ turnId: turn.id });
    await own.api.agents.listSizes({});
    await Promise.all(Array.from({ length: 25 }, () => patient.api.agents.listSizes({})));

    const watch = () => eager.api.turns.watchTurn({ turnId: turn.id })[Symbol.asyncIterator]().next();
    let open = 0;
    await until('too many streams', () =>
      watch().then(
        () => void open++,
        ({ reason }) => reason === 'LIMIT_EXCEEDED',
      ),
    );
    expect(open).toBe(30);
    for (const client of [eager, patient]) client.close();
  });
});
