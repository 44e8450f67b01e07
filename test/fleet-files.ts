// Files that the fleet's tests follow from host to host.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { DEFAULT_IMAGE_DIR } from '../shared/connection.js';
import { run } from './harness/programs.js';
import { until } from './harness/wait.js';

/** Every kind of file and change that a copy could get wrong. */
export const CHANGES = `
  set -e
  mkdir -p pkg/DEBIAN pkg/usr/bin && printf '#!/bin/sh\necho installed\n' >pkg/usr/bin/greet && chmod +x pkg/usr/bin/greet
  printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: x\n' >pkg/DEBIAN/control
  dpkg-deb -b pkg greet.deb && sudo dpkg -i greet.deb
  sudo rm /usr/bin/jq && sudo rm -r /usr/share/vim /etc/skel && sudo mkdir /etc/skel && sudo touch /etc/skel/only
  cp -p /etc/issue issue && sudo sed -i s/Debian/DEBIAN/ /etc/issue && sudo touch -r issue /etc/issue
  head -c 3M /dev/urandom >random && ln random hard && ln -s /etc/shadow out && ln -s ../../../.. up && mkfifo fifo
  touch .wh.random $'new\nline' $'\xff' 'olá' && truncate -s 1T sparse && echo end >>sparse
  sudo install -o 1234 -g 4321 -m 6751 random owned && sudo install -d -m 0 closed && sudo chmod 700 /usr/bin/unzip
  python3 -c "import os, socket; os.setxattr('random', 'user.note', b'kept'); socket.socket(socket.AF_UNIX).bind('/tmp/socket')"`;
// Docker makes what is left out anew for each container.
const MANIFEST = `
  sudo find / -xdev ! -type s ! -regex '/\\(etc\\|dev\\|opt\\|etc/\\(hosts\\|hostname\\|resolv.conf\\|mtab\\)\\|\\.dockerenv\\|\\.casulo\\|proc\\|sys\\|opt/casulo\\)?' \\
    \\( -type d -printf '%p %m %U %G\\n' -o -printf '%p %y %m %U %G %s %l %Ts\\n' \\) | LC_ALL=C sort | sha256sum
  sudo find /workspace /etc/issue /var/lib/dpkg/status -type f -size -1000M -exec sha256sum {} + | sort
  greet; ls -A /etc/skel; command -v jq; stat -c '%h %y' hard; tail -c 4 sparse; du -k sparse
  python3 -c "import os; print(os.getxattr('random', 'user.note'))"`;
const SMALL_IMAGE = `
  programs='/usr/bin/tini /bin/sh /bin/bash /usr/bin/perl /usr/bin/sleep /usr/local/lib/casulo-guest'
  libraries=$(ldd $programs /usr/lib/*/perl-base/auto/POSIX/POSIX.so | grep -o '\\s/\\S*' | sort -u)
  touch /only-in-this-image && mkdir /small
  cp -rL --parents $programs $libraries /usr/lib/*/perl-base /etc/{passwd,group} /workspace /only-in-this-image /small`;

/** The name, kind, mode, owner, size, link and time of every file, and the contents of those that CHANGES wrote. */
export const manifest = async (workspace) => {
  const { stdout, stderr } = await workspace.exec(MANIFEST);
  expect(stderr).toBe('');
  return stdout;
};

/** Begins a turn on an image that no other host has. It alone has the file /only-in-this-image. */
export async function beginOnOwnImage(fleet, host) {
  const image = 'casulo/computer:1cpu-512mb';
  // The other hosts share this machine's images.
  const ownImages = join(host.folder, 'images');
  await run('cp', ['-al', DEFAULT_IMAGE_DIR, ownImages]);
  await host.agent.stop();
  await fleet.startNode(host, ['--image-dir', ownImages]);
  const { Id: usual, Config } = await host.docker.getImage(image).inspect();
  // The least that boots, since a whole image takes minutes to carry.
  const builder = await host.docker.createContainer({ Image: image, Cmd: ['bash', '-c', SMALL_IMAGE] });
  await builder.start().then(() => builder.wait());
  const changes = Object.entries(Config.Labels).map(([name, value]) => `LABEL ${name}="${value}"`);
  const files = await builder.getArchive({ path: '/small/.' });
  await (await host.docker.importImage(files, { repo: 'casulo/computer', tag: '1cpu-512mb', changes })).toArray();
  await builder.remove();
  await until(
    'it to be unpacked',
    () => new Set(JSON.parse(readFileSync(join(ownImages, 'current.json'))).map(({ name }) => name)).size > 1,
  );
  const turn = await fleet.beginOn(host, await fleet.conversationOf({ size: '1cpu-512mb' }));
  await host.docker.getImage(usual).tag({ repo: 'casulo/computer', tag: '1cpu-512mb' });
  return turn;
}
