import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { systemClock as clock } from '../../shared/clock.js';
import { SetupError } from '../../shared/errors.js';
import type { Log } from '../../shared/log.js';
import type { NatsAddress } from '../../shared/nats.js';
import { type Endpoint, formatEndpoint, probePort, reachedLocally } from '../../shared/rpc/listen.js';
import { ensureToken, writePrivateFile } from '../../shared/tokens.js';
import { nameIn } from './settings.js';

/** Debian puts nats-server in /usr/sbin. */
export const NATS_ENV = { PATH: `${process.env.PATH}:/usr/sbin` };
export const NO_NATS_SERVER = 'nats-server is not installed. Run "apt-get install nats-server", or give --nats-url.';
const COMMAND_NOT_FOUND = 127;
const RESTART_MS = 500;
/** NATS's own 2 s are too few for a client on a busy host. */
const HANDSHAKE_SECONDS = 20;

export interface NatsServer extends NatsAddress {
  stop(): Promise<void>;
}

/** A nats-server for this installation alone, started again if it dies. */
export async function startNatsServer(
  dataDir: string,
  listen: Endpoint | undefined,
  tls: { certFile: string; keyFile: string } | undefined,
  log: Log,
): Promise<NatsServer> {
  const folder = join(dataDir, 'nats');
  mkdirSync(folder, { recursive: true });
  const endpoint = listen ? await probePort('--nats-listen', listen) : await usualEndpoint(join(folder, 'port'));
  const token = ensureToken(dataDir, 'nats-token');
  const config = {
    listen: formatEndpoint(endpoint),
    authorization: { token, timeout: HANDSHAKE_SECONDS },
    jetstream: { store_dir: '.' },
    tls: tls && { cert_file: tls.certFile, key_file: tls.keyFile, timeout: HANDSHAKE_SECONDS },
  };
  // In a file, because a command line is there for anyone to read.
  writePrivateFile(join(folder, 'nats.conf'), JSON.stringify(config, undefined, 2));

  const stopping = new AbortController();
  let child = await launch(folder);
  const supervising = (async () => {
    while (!stopping.signal.aborted) {
      if (child.exitCode === null && child.signalCode === null) await once(child, 'exit');
      await clock.sleep(RESTART_MS, stopping.signal);
      if (stopping.signal.aborted) return;
      log.warn('nats-server died; starting it again');
      child = await launch(folder).catch(
        (error: unknown) => (log.error({ err: error }, 'nats-server did not start'), child),
      );
      if (stopping.signal.aborted) child.kill();
    }
  })();

  return {
    url: `${tls ? 'tls' : 'nats'}://${formatEndpoint(reachedLocally(endpoint))}`,
    token,
    // The certificate vouches for itself here, since it is the very one that the server was given.
    tls: tls && { caFile: tls.certFile, serverName: nameIn(readFileSync(tls.certFile)) },
    async stop() {
      stopping.abort();
      child.kill();
      await supervising;
    },
  };
}

/** The port from last time if it is free, so that subscribers find their way back. */
async function usualEndpoint(portFile: string): Promise<Endpoint> {
  const on = (port: number): Promise<Endpoint> => probePort('--nats-listen', { host: '127.0.0.1', port });
  const endpoint = await on(existsSync(portFile) ? Number(readFileSync(portFile, 'utf8')) : 0).catch(() => on(0));
  writeFileSync(portFile, String(endpoint.port));
  return endpoint;
}

function launch(folder: string): Promise<ChildProcess> {
  // The kernel ends it if this process dies, even by SIGKILL. Its own group keeps Ctrl-C from ending it too early.
  const child = spawn('setpriv', ['--pdeathsig', 'KILL', 'nats-server', '--config', 'nats.conf'], {
    cwd: folder,
    env: NATS_ENV,
    detached: true,
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  return new Promise((resolve, reject) => {
    let lastLine = '';
    createInterface({ input: child.stderr }).on('line', (line) => {
      lastLine = line;
      if (line.includes('Server is ready')) resolve(child);
    });
    child.once('error', reject);
    child.once('close', (code) => {
      reject(new SetupError(code === COMMAND_NOT_FOUND ? NO_NATS_SERVER : `nats-server did not start: ${lastLine}`));
    });
  });
}
