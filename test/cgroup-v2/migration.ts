import assert from 'node:assert/strict';
import { copyFileSync, readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { scratchFolder } from '../harness/cluster.js';
import { loopFilesUnder, poolOf } from '../harness/disks.js';
import { CASULO } from '../harness/programs.js';
import { Traps } from '../harness/traps.js';
import { run, subject, until } from './harness/subject.js';

const PROGRAMS = 'tini sh bash perl sleep ln rm stat truncate chmod chown'.split(' ').map((name) => `/usr/bin/${name}`);
/** Little more than boots, and its Node comes with the guest: an emulated engine takes minutes over that alone. */
const SMALL_IMAGE = `set -eo pipefail; cd "$0"
  programs='${PROGRAMS.join(' ')} /bin/sh /bin/bash'
  libraries=$(chroot . sh -c "ldd $programs /usr/local/lib/casulo-guest /usr/lib/*/perl-base/auto/POSIX/POSIX.so" | grep -o '\\s/\\S*' | sort -u)
  chroot . sh -c "tar -ch --hard-dereference $programs $(echo $libraries) /usr/lib/*/perl-base /etc/passwd /etc/group /workspace" >/tmp/small.tar 2>/dev/null
  mkdir -p /tmp/small/usr/local/lib && ln -sf /opt/casulo/node /tmp/small/usr/local/lib/casulo-guest
  tar -rf /tmp/small.tar -C /tmp/small usr/local
  </tmp/small.tar docker import --change 'LABEL casulo.cpus=1 casulo.memory-bytes=536870912' - "$1"`;
const CHANGES = `echo kept >note; ln note hard; truncate -s 1T sparse; chmod 4711 note; echo >other
  perl -e 'my @words = qw(note user.colour blue); syscall(188, @words, 4, 0) == 0 or die'`;
const FILES = `stat -c "%n %a %u:%g %h %s" *; stat -c %b sparse; echo "$(<note)"; test -e /usr/bin/truncate || echo deleted
  perl -e 'my @words = qw(note user.colour ....); syscall(191, @words, 4); print $words[2]'`;
const STEPS = ['^du ', '^mke2fs', '^perl .* hold', '^tar .*--sparse [.]$', '^sync .*/proc/', '^tar .*--compare'];

const imageRoot = () =>
  `/var/lib/casulo-images/${JSON.parse(readFileSync('/var/lib/casulo-images/current.json', 'utf8'))[0].name}/image/root`;

function prepare() {
  const release = readFileSync('release/commit', 'utf8').slice(0, 7);
  run('bash', '-c', SMALL_IMAGE, imageRoot(), `casulo-${release}/computer:1cpu-512mb`);
}

subject('migration', { prepare, main: resolve('release/dist/cli/main.js') }, (check) => {
  check("a released computer moves from containerd's store onto a disk, through kill -9 at each step", async (up) => {
    copyFileSync(
      imageRoot() + run('chroot', imageRoot(), 'readlink', '-f', '/usr/local/lib/casulo-guest').trim(),
      `${up.dataDir}/guest/node`,
    );
    const turn = await up.smallTurn();
    assert.equal((await turn.exec(CHANGES)).exitCode, 0);
    run(
      'docker',
      'exec',
      `casulo-${turn.computerId}`,
      'sh',
      '-c',
      'rm /usr/bin/truncate; chown 12:34 /workspace/other',
    );
    const { stdout: files } = await turn.exec(FILES);
    assert.match(
      files,
      /^note 4711 1000:1000 2 5\nother 644 12:34 1 1\nsparse .* 1099511627776\n0\nkept\ndeleted\nblue$/m,
    );
    await (await up.container(turn.computerId)).kill();
    await turn.ended();

    await up.kill('SIGTERM');
    up.main = CASULO;
    const traps = new Traps(scratchFolder());
    for (const step of STEPS) {
      traps.arm(step);
      await up.launch(traps.env).closed;
      await traps.sprung(step);
      assert.ok(await up.container(turn.computerId));
    }
    await up.up();
    await until('its container to go', async () => !(await up.container(turn.computerId)));
    await until('the loop devices to be free', () => loopFilesUnder(poolOf(up.dataDir)).length === 0);
    run('docker', 'system', 'prune', '-af');
    assert.equal(await up.casulo.turn(turn.conversation, async (next) => (await next.exec(FILES)).stdout), files);
  });
});
