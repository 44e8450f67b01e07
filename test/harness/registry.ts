// One site that is a git server, and a registry for npm, pip and apt. Each has one package, "greeting".
import { spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { run } from './programs.js';

const WHEEL = 'greeting-1.0-py3-none-any.whl';
const PACKAGES =
  'Package: greeting\nVersion: 1.0\nArchitecture: all\nFilename: greeting.deb\nSize: 1\nDescription: hi\n';
const BUILD = `
  git init -q -b main repo && echo hi >repo/greeting && git -C repo add . &&
    git -C repo -c user.name=Mock -c user.email=mock@example.test commit -qm Greet
  mkdir package && echo '{"name": "greeting", "version": "1.0.0"}' >package/package.json &&
    echo 'console.log("hi")' >package/index.js && tar czf greeting.tgz package
  info=greeting-1.0.dist-info && mkdir $info && echo 'print("hi")' >greeting.py && touch $info/RECORD
  printf 'Metadata-Version: 2.1\\nName: greeting\\nVersion: 1.0\\n' >$info/METADATA
  printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' >$info/WHEEL
  python3 -m zipfile -c ${WHEEL} greeting.py $info`;

/** Builds the packages in a new folder, and returns the site's handler. */
export async function newRegistry(folder) {
  mkdirSync(folder);
  await run('bash', ['-ec', `cd ${folder}\n${BUILD}`]);
  const dist = { tarball: 'https://registry.npmjs.org/greeting.tgz' };
  const versions = { '1.0.0': { name: 'greeting', version: '1.0.0', dist } };
  const digest = createHash('sha256').update(PACKAGES).digest('hex');
  const files = {
    '/greeting': JSON.stringify({ name: 'greeting', 'dist-tags': { latest: '1.0.0' }, versions }),
    '/greeting.tgz': readFileSync(join(folder, 'greeting.tgz')),
    '/simple/greeting/': `<!doctype html><a href="/${WHEEL}">${WHEEL}</a>`,
    [`/${WHEEL}`]: readFileSync(join(folder, WHEEL)),
    '/debian/Release': `Date: ${new Date(0).toUTCString()}\nSHA256:\n ${digest} ${PACKAGES.length} Packages\n`,
    '/debian/Packages': PACKAGES,
    '/hi': 'hi\n',
  };
  return (request, response) => {
    const { pathname } = new URL(request.url, 'http://registry');
    if (pathname.startsWith('/repo/')) return serveGit(join(folder, 'repo'), request, response);
    const type = pathname.endsWith('/') || pathname === '/hi' ? 'text/html' : 'application/octet-stream';
    response.writeHead(files[pathname] ? 200 : 404, { 'content-type': type }).end(files[pathname]);
  };
}

function serveGit(repository, request, response) {
  const listing = request.method === 'GET';
  const git = spawn('git', ['upload-pack', '--stateless-rpc', ...(listing ? ['--advertise-refs'] : []), repository]);
  response.setHeader('content-type', `application/x-git-upload-pack-${listing ? 'advertisement' : 'result'}`);
  if (listing) response.write('001e# service=git-upload-pack\n0000');
  request.pipe(git.stdin.on('error', () => {}));
  git.stdout.pipe(response);
}
