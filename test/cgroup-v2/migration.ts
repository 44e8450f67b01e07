import assert from 'node:assert/strict';
import { copyFileSync, readFileSync } from 'node:fs';
import { CASULO } from '../harness/programs.js';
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
const CHANGES = 'echo kept >note; ln note hard; truncate -s 1T sparse; chmod 4711 note';
const FILES = 'stat -c "%n %a %u %h %s %b" *; echo "$(<note)"; test -e /usr/bin/truncate || echo deleted';

subject('migration', {}, (check) => {
  check("the first release's computer moves from containerd's store onto a disk", async (up) => {
    const [{ name }] = JSON.parse(readFileSync('/var/lib/casulo-images/current.json', 'utf8'));
    const root = `/var/lib/casulo-images/${name}/image/root`;
    const release = readFileSync('release/commit', 'utf8').slice(0, 7);
    run('bash', '-c', SMALL_IMAGE, root, `casulo-${release}/computer:1cpu-512mb`);
    await up.startOver(`${process.cwd()}/release/dist/cli/main.js`);
    copyFileSync(
      root + run('chroot', root, 'readlink', '-f', '/usr/local/lib/casulo-guest').trim(),
      `${up.dataDir}/guest/node`,
    );
    const turn = await up.smallTurn();
    assert.equal((await turn.exec(CHANGES)).exitCode, 0);
    run('docker', 'exec', `casulo-${turn.computerId}`, 'rm', '/usr/bin/truncate');
    const { stdout: files } = await turn.exec(FILES);
    assert.match(files, /^note 4711 1000 2 5 8\n.*kept\ndeleted\n$/ms);
    await (await up.container(turn.computerId)).kill();
    await turn.ended();

    await up.kill('SIGTERM');
    up.main = CASULO;
    await up.up();
    await until('its container to go', async () => !(await up.container(turn.computerId)));
    run('docker', 'system', 'prune', '-af');
    assert.equal(await up.casulo.turn(turn.conversation, async (next) => (await next.exec(FILES)).stdout), files);
  });
});
