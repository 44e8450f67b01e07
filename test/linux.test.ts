// What installers, builds and dev servers take for granted of a Linux machine.
import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { Cause, ComputerState } from 'casulo';
import { beforeEach, describe, expect, test } from 'vitest';
import { MIB, useCluster } from './harness/use-cluster.js';
import { collect, refusal, until } from './harness/wait.js';

const VARIABLES = { TZ: 'America/Sao_Paulo', PYTHONPATH: '/opt/team', https_proxy: 'http://localhost:3128/a%20b' };
const TERMINAL = { columns: 200, rows: 24 };

let cluster, turn, conversation;
useCluster({}, async (started) => {
  cluster = started;
  conversation = await cluster.conversationOf({ network: ['none'], env: VARIABLES, secretEnv: { KEY: 'k/=%' } });
});
beforeEach(async () => {
  turn = await cluster.casulo.beginTurn(conversation);
  return () => turn.end();
});

async function output(line, options) {
  const { stdout, stderr, exitCode } = await turn.exec(line, options);
  expect({ stderr, exitCode }).toEqual({ stderr: '', exitCode: 0 });
  return stdout.trim();
}

async function restart() {
  await turn.end();
  await (await cluster.container(turn.computerId)).kill();
  await until(
    'the computer to stop',
    async () => (await cluster.computer(turn.computerId)).state === ComputerState.STOPPED,
  );
  turn = await cluster.casulo.beginTurn(conversation);
}

test("each boot has an id of its own, which is not the host's", async () => {
  const path = '/proc/sys/kernel/random/boot_id';
  const first = await output(`cat ${path}`);
  expect(await output(`sudo cat ${path}`)).toBe(first);
  await restart();
  expect(new Set([first, await output(`cat ${path}`), readFileSync(path, 'utf8').trim()]).size).toBe(3);
});

describe('the image', () => {
  test.each([
    ['time zones', 'date -d 2024-01-15 +%z; TZ=US/Eastern date -d 2024-01-15 +%z', '-0300\n-0500'],
    ["Python's time zones", `python3 -c 'import zoneinfo; print(zoneinfo.ZoneInfo("Asia/Tokyo"))'`, 'Asia/Tokyo'],
    ['locales', 'for l in en_US pt_BR ja_JP; do LC_ALL=$l.UTF-8 date -d 2024-03-15 +%B; done', 'March\nmarço\n3月'],
    [
      'names of services and types',
      'getent services https | tr -s " "; grep -c image/webp /etc/mime.types',
      'https 443/tcp\n1',
    ],
    ['small tools', 'type bzip2 gpg ip lsb_release lsof patch fuser rsync ss zip zstd | wc -l', '11'],
    [
      'headers for native modules',
      `printf '#include <%s.h>\\n' Python ffi openssl/ssl zlib | gcc $(pkg-config --cflags python3) -fsyntax-only -xc - && echo ok`,
      'ok',
    ],
  ])('has %s', async (_, line, expected) => expect(await output(line)).toBe(expected));

  test("has fonts for the world's main scripts", async () => {
    const languages = 'zh-cn zh-tw ja ko ar he hi bn ta te th km my am ka hy el ru vi';
    expect(await output(`for l in ${languages}; do fc-list :lang=$l | grep -q . || echo $l; done`)).toBe('');
  });
});

test('with no network, a server on any port of loopback is reached by every name for it', async () => {
  const script = `
    const fetchFrom = (host) => fetch('http://' + host).then((answer) => answer.text());
    const server = http.createServer((_, response) => response.end('ok')).listen(80, async () => {
      console.log(...(await Promise.all(['localhost', '127.0.0.1', '[::1]', os.hostname()].map(fetchFrom))));
      server.close();
    });`;
  expect(await output('node -e "$SCRIPT"', { env: { SCRIPT: script } })).toBe('ok ok ok ok');
  const named = `node -e "http.createServer().listen(0, 'localhost', function () { this.close() })"`;
  await output(`${named} && python3 -c 'import socket; socket.create_server((socket.gethostname(), 0))'`);
});

test.each(['sudo', 'sudo -u nobody', 'bash -lc \'"$@"\' -'])(
  "the agent's variables reach what %s runs",
  async (way) => {
    const path = '/opt/team/bin:/usr/bin:/bin';
    const printed = await output(`${way} printenv ${Object.keys(VARIABLES).join(' ')} KEY PATH`, {
      env: { PATH: path },
    });
    expect(printed.split('\n')).toEqual([...Object.values(VARIABLES), 'k/=%', expect.stringContaining(path)]);
  },
);

test("sudo keeps root's files out of the user's home", async () => {
  expect(await output('sudo printenv HOME USER')).toBe('/root\nroot');
});

describe('the start-up files', () => {
  const tool = (name) =>
    `mkdir -p ~/.${name} && printf '#!/bin/sh\\necho ${name}' >~/.${name}/${name} && chmod +x ~/.${name}/*`;
  const adding = (name) => `export PATH="$HOME/.${name}:$PATH"`;
  const append = (file, text) => output(`cat >>${file}`, { stdin: `${text}\n` });
  beforeEach(() => () => turn.exec('cp /etc/skel/.{profile,bashrc} ~; sudo rm -f ~/.bash_profile /etc/profile.d/t.sh'));

  test.each(['~/.profile', '~/.bashrc', '~/.bash_profile', '/etc/profile.d/t.sh'])(
    'a tool that adds itself in %s is found by the next command',
    async (file) => {
      await output(tool('rustup'));
      expect((await turn.exec('rustup')).exitCode).toBe(127);
      await output(`sudo tee -a ${file}`, { stdin: `${adding('rustup')} TOOL_HOME=/tool TZ=UTC\n` });
      expect(await output('rustup; echo $TOOL_HOME $TZ')).toBe(`rustup\n/tool ${VARIABLES.TZ}`);
    },
  );

  test('it is found after a restart too', async () => {
    await output(tool('uv'));
    await append('~/.bashrc', adding('uv'));
    await restart();
    expect(await output('uv')).toBe('uv');
  });

  test('a tool that is a function can be called, and what it installs is found next', async () => {
    await output(tool('node22'));
    await append(
      '~/.bashrc',
      `shopt -s extglob
      nvm() { case $1 in @(install|i)) echo $2 >~/.default; PATH=~/.$2:$PATH ;; esac; }
      [ ! -e ~/.default ] || PATH=~/.$(cat ~/.default):$PATH`,
    );
    expect(await output('nvm install node22 && node22')).toBe('node22');
    expect(await output('node22; ls /proc/$$/fd; true')).toMatch(/^node22\n0\n1\n2(\n3)?$/);
    await append('~/.bashrc', 'echo >>~/.readings');
    for (let count = 0; count < 3; count++) await output('nvm use node22');
    expect(await output('wc -l <~/.readings')).toBe('1');
  });

  test.each([
    ['prints', 'echo noise; echo noise >&2; head -c 20M /dev/zero'],
    ['fails', 'set -e; false'],
    ['exits', 'exit 3'],
    ['does not parse', 'if then fi ('],
    ['asks a question', 'read -rp "Update now? " answer'],
    ['replaces the PATH', 'PATH=~/.cargo'],
    ['changes how bash runs', 'set -eux; export SHELLOPTS BASH_ENV=/etc/motd; cd /; alias cat=false'],
    ['sets too much', 'export HUGE=$(head -c 200000 /dev/zero | tr "\\0" x)'],
  ])('one that %s does no harm', async (_, text) => {
    await output(tool('cargo'));
    await append('~/.bashrc', `${adding('cargo')}\n${text}`);
    expect(await output('false; cargo; pwd; cat', { stdin: 'mine' })).toBe('cargo\n/workspace\nmine');
  });

  test('one that hangs holds up no command, runs once, and is ended', async () => {
    await output(tool('go'));
    await append('~/.bashrc', `${adding('go')}; echo >>~/.runs; sleep 7001`);
    for (let count = 0; count < 5; count++) expect(await output('echo fine')).toBe('fine');
    expect(await output('pgrep -cfx "sleep 7001"')).toBe('1');
    await until('what it set before it hung', async () => (await turn.exec('go')).exitCode === 0);
    await until('it to be ended', async () => (await turn.exec('pgrep -fx "sleep 7001"')).exitCode === 1);
    expect(await output('wc -l <~/.runs')).toBe('1');
  });
});

describe('a workspace that a command ruined', () => {
  const owned = 'pwd; stat -c %U . && touch new';

  test('is made again for commands and file calls, as are the home and /tmp', async () => {
    await output('sudo rm -rf /workspace ~ /tmp');
    expect(await output(`${owned} ~/new /tmp/new`)).toBe('/workspace\nuser');
    await output('sudo rm -rf /workspace');
    expect(await turn.list('')).toEqual([]);
  });

  test("is the user's after a restart", async () => {
    await output('sudo rm -rf /workspace');
    await restart();
    expect(await output(owned)).toBe('/workspace\nuser');
  });

  test.each(['sudo rm -r /workspace; sudo touch /workspace', 'chmod 0 /workspace'])(
    'can be mended from the home after: %s',
    async (line) => {
      await output(line);
      expect(await output('pwd; sudo rm -r /workspace')).toBe('/home/user');
      expect(await output(owned)).toBe('/workspace\nuser');
    },
  );
});

describe('a long command', () => {
  const around = (text) =>
    `cat >long <<'END'\n${text}\nEND\nsha256sum <long; cat; ls /proc/$$/fd | grep -c ...; exit 7`;
  const line = `ç🙂 'a' "b" $HOME \`id\` \\\n`;
  const room = 2 * MIB - around('').length;
  const lines = line.repeat(room / Buffer.byteLength(line));
  const text = lines + 'x'.repeat(room - Buffer.byteLength(lines));
  const hash = createHash('sha256').update(`${text}\n`).digest('hex');

  test('of 2 MiB runs as written, with its input and exit code', async () => {
    expect(await turn.exec(around(text), { stdin: 'input\n' })).toMatchObject({
      stdout: `${hash}  -\ninput\n0\n`,
      stderr: '',
      exitCode: 7,
      explanation: { cause: Cause.EXITED },
    });
  });

  test('runs in a terminal', async () => {
    const command = await turn.spawn(`: ${'x'.repeat(300_000)}; tty`, { terminal: TERMINAL });
    expect((await collect(command)).map((piece) => piece.text).join('')).toMatch(/^\/dev\/pts\/\d+\r\n$/);
  });

  test('is refused past that', async () => {
    expect(await refusal(turn.exec(`${around(text)} `))).toMatchObject({
      reason: 'INVALID_ARGUMENT',
      message: expect.stringContaining(`the limit is ${2 * MIB}`),
    });
  });
});
